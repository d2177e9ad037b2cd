"""How a reader refuses a file, and the sizes past which it does."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, BinaryIO

MAX_HEADER_BYTES = 32 * 2**20
MAX_TENSORS = 200_000
MAX_FILES = 10_000
MAX_DEPTH = 100
MAX_RANK = 254
MAX_PICKLE_STEPS = 2_000_000


class UnreadableFile(Exception):
    """One line that names a file and why it cannot be read."""


class ForeignFile(UnreadableFile):
    """A file that may be perfectly good, in a format that is not read."""


class Malformed(Exception):
    """The cause alone, raised by parsers that do not know the file's name."""


class Foreign(Malformed):
    """The cause of a ForeignFile."""


@contextmanager
def reading(path: str) -> Iterator[BinaryIO]:
    """Open a file, and put its name on whatever goes wrong while it is read."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise Malformed("not a regular file")
        with open(path, "rb") as file:
            yield file
    except Malformed as error:
        raise (ForeignFile if isinstance(error, Foreign) else UnreadableFile)(f"{path}: {error}") from None
    except OSError as error:
        raise UnreadableFile(f"{path}: {(error.strerror or str(error)).lower()}") from None


def file_size(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def read_exactly(file: IO[bytes], size: int, what: str) -> bytes:
    if size > MAX_HEADER_BYTES:
        raise Malformed(f"{what} is larger than the limit of {MAX_HEADER_BYTES >> 20} MiB")
    data = file.read(size)
    if len(data) < size:
        raise Malformed(f"truncated in {what}")
    return data


def check_length(actual: int, needed: int) -> None:
    if actual < needed:
        amount = f"{needed:,}" if needed < 2**64 else "far more"
        raise Malformed(f"truncated: it has {actual:,} bytes, and its header describes {amount}")


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise Malformed(f"nested deeper than the limit of {MAX_DEPTH} levels")


def check_count(tensors: int) -> None:
    if tensors > MAX_TENSORS:
        raise Malformed(f"holds more than the limit of {MAX_TENSORS:,} tensors")


def checked_shape(value: object) -> tuple[int, ...]:
    if not isinstance(value, list | tuple) or len(value) > MAX_RANK:
        raise Malformed("damaged: a tensor has an invalid shape")
    if not all(type(size) is int and 0 <= size < 2**63 for size in value):
        raise Malformed("damaged: a tensor has an invalid shape")
    return tuple(value)
