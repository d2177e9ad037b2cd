"""The start of a saved dataset's shard: its compression, and the shapes of its first tensors."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, Literal

from miscast.artifacts.limits import Malformed, file_size
from miscast.artifacts.protobuf import Message, fields
from miscast.artifacts.tfspec import shape_of
from miscast.model.stored import Shape

Compression = Literal["GZIP", "SNAPPY", "ZLIB"] | None

_LENGTH_BYTES, _HEADER_BYTES, _FOOTER_BYTES = 8, 12, 4
_TENSOR_HEAD_BYTES = 4096  # the dtype and shape come before the values
_CHUNK_BYTES = 2**16
_BUDGET = 16 * 2**20


@dataclass(frozen=True)
class Record:
    shape: Shape | None
    size: int  # uncompressed, with its framing


class BudgetSpent(Exception):
    """Reading on would take time that grows with the dataset."""


def compression_of(file: BinaryIO) -> Compression:
    """A save does not record its compression, so it is told from the first bytes."""
    head = file.read(_HEADER_BYTES)
    file.seek(0)
    if not head or _is_record_header(head):
        return None
    if head.startswith(b"\x1f\x8b\x08"):
        return "GZIP"
    if head[0] == 0x78 and int.from_bytes(head[:2]) % 31 == 0:
        return "ZLIB"
    if len(head) == _HEADER_BYTES and 0 < int.from_bytes(head[:4]) <= file_size(file) - 4:
        return "SNAPPY"
    raise Malformed("truncated, or not a shard of a saved dataset")


def records(file: BinaryIO, compression: Compression) -> Iterator[Record]:
    """One record for each component of each element. Raises BudgetSpent when a compressed shard goes on too long."""
    stream = _Plain(file) if compression is None else _Decompressed(file, compression)
    while header := stream.read(_HEADER_BYTES):
        if not _is_record_header(header):
            raise Malformed("truncated in a record" if len(header) < _HEADER_BYTES else "damaged: a checksum is wrong")
        length = int.from_bytes(header[:_LENGTH_BYTES], "little")
        head = stream.read(min(length, _TENSOR_HEAD_BYTES))
        yield Record(_tensor_shape(head), _HEADER_BYTES + length + _FOOTER_BYTES)
        if not stream.skip(length - len(head) + _FOOTER_BYTES):
            raise Malformed("truncated in a record")


def _tensor_shape(head: bytes) -> Shape | None:
    for number, value in fields(memoryview(head)):
        if number == 2 and isinstance(value, memoryview):
            return shape_of(Message(value))
    return ()


def _is_record_header(header: bytes) -> bool:
    crc = 0xFFFFFFFF
    for byte in header[:_LENGTH_BYTES]:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF  # TFRecord's masked CRC-32C
    return header[_LENGTH_BYTES:] == masked.to_bytes(4, "little")


class _Plain:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, file_size(file)

    def read(self, size: int) -> bytes:
        return self._file.read(size)

    def skip(self, size: int) -> bool:
        return self._file.tell() + size <= self._size and self._file.seek(size, 1) >= 0


class _Decompressed:
    def __init__(self, file: BinaryIO, compression: Compression) -> None:
        self._chunks = _snappy_chunks(file) if compression == "SNAPPY" else _inflated_chunks(file)
        self._buffer = bytearray()

    def read(self, size: int) -> bytes:
        while len(self._buffer) < size and (chunk := next(self._chunks, None)) is not None:
            self._buffer += chunk
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data

    def skip(self, size: int) -> bool:
        while size and (data := self.read(min(size, _CHUNK_BYTES))):
            size -= len(data)
        return not size


def _inflated_chunks(file: BinaryIO) -> Iterator[bytes]:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header, gzip's or zlib's
    for _ in range(_BUDGET // _CHUNK_BYTES):
        if inflater.eof:
            return
        data = inflater.unconsumed_tail or file.read(_CHUNK_BYTES)
        try:
            chunk = inflater.decompress(data, _CHUNK_BYTES)
        except zlib.error:
            raise Malformed("damaged: the compressed data is invalid") from None
        if not data and not chunk:
            raise Malformed("truncated in the compressed data")
        yield chunk
    raise BudgetSpent


def _snappy_chunks(file: BinaryIO) -> Iterator[bytes]:
    """Blocks of raw Snappy, each after its length in four big-endian bytes."""
    import cramjam

    budget = _BUDGET
    while header := file.read(4):
        size = int.from_bytes(header)
        if len(header) < 4 or file.tell() + size > file_size(file):
            raise Malformed("truncated in the compressed data")
        if size > budget:
            raise BudgetSpent
        block = file.read(size)
        try:
            if cramjam.snappy.decompress_raw_len(block) > budget:
                raise BudgetSpent
            chunk = bytes(cramjam.snappy.decompress_raw(block))
        except cramjam.DecompressionError:
            raise Malformed("damaged: the compressed data is invalid") from None
        yield chunk
        budget -= max(len(chunk), _TENSOR_HEAD_BYTES)
