"""Tells a file's format from its contents, reads it, and points out what may go wrong when it is loaded."""

import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import BinaryIO

from miscast.artifacts.arrays import NPY_MAGIC, read_npy, read_npz, read_safetensors
from miscast.artifacts.checkpoints import TEXT_MAGIC, Contents, pickle_member, read_checkpoint, read_legacy_checkpoint
from miscast.artifacts.distributed import is_metadata, metadata_of, read_distributed
from miscast.artifacts.indexes import INDEX_NAME, check_present, read_index
from miscast.artifacts.limits import MAX_HEADER_BYTES, MAX_TENSORS, Foreign, Malformed, check_count, file_size, reading
from miscast.artifacts.tfdata import METADATA_FILE, SPEC_FILE, read_saved_dataset
from miscast.model.dtypes import is_float
from miscast.model.stored import SavedDataset, StoredFile, StoredTensor

_FOREIGN = {
    b"\x89HDF": "an HDF5 file, which `inspect` does not read",
    b"GGUF": "a GGUF file, which `inspect` does not read",
    b"\x1f\x8b": "compressed with gzip: unpack it first",
}
_FAILED_DOWNLOADS = {
    b"version https://git-lfs": "a Git LFS pointer: `git lfs pull` fetches the real file",
    b"<!doctype html": "a web page, probably from a failed download",
    b"<html": "a web page, probably from a failed download",
}
_MAX_ZIP_DIRECTORY_BYTES = 100 * MAX_TENSORS
_SHARD_NAME = re.compile(r"-\d{5}-of-0*(\d+)\.")


def read_stored(path: str) -> StoredFile:
    """One file, saved dataset or sharded checkpoint. Raises UnreadableFile, with a line that names it and the cause."""
    name = os.path.basename(path)
    if name in (METADATA_FILE, SPEC_FILE) and os.path.isfile(path):
        path = os.path.dirname(path) or "."
    if os.path.isdir(path):
        return _saved_dataset(path)
    if INDEX_NAME.search(name):
        return _sharded(path)
    if metadata := metadata_of(path):
        return _stored(path, "distributed", read_distributed(metadata, shard=name))
    if is_metadata(path):
        return _stored(path, "distributed", read_distributed(path))
    with reading(path) as file:
        format_name, contents = _read(file, path)
    if (shard := _SHARD_NAME.search(name)) and shard[1] != "1":
        note = f"by its name, this is one of {shard[1]} shards, and the model has more tensors"
        contents = contents._replace(notes=(*contents.notes, note))
    return _stored(path, format_name, contents)


def _stored(path: str, format_name: str, contents: Contents, **details: int) -> StoredFile:
    with reading(path):
        check_count(len(contents.tensors))
        _check_names(contents.tensors)
    notes = (*contents.notes, *_notes(contents.tensors))
    return StoredFile(path, format_name, tuple(contents.tensors), {**details}, notes, contents.is_complete)


def _sharded(path: str) -> StoredFile:
    """The shards are believed over their index, which is written separately."""
    index = read_index(path)
    with reading(path):
        check_present(list(index))
    tensors: list[StoredTensor] = []
    notes: list[str] = []
    is_complete = True
    for shard, names in index.items():
        with reading(shard) as file:
            format_name, contents = _read(file, shard)
            check_count(len(tensors) + len(contents.tensors))
        tensors += contents.tensors
        notes += contents.notes
        is_complete &= contents.is_complete
        held = {tensor.path[0] for tensor in contents.tensors if tensor.path}
        if lacking := len(names - held):
            notes.append(f"{os.path.basename(shard)} has no tensor for {lacking:,} of the names that the index lists")
        if unlisted := len(held - names):
            notes.append(f"the index does not name {unlisted:,} of the tensors in {os.path.basename(shard)}")
    return _stored(path, format_name, Contents(tensors, tuple(dict.fromkeys(notes)), is_complete), shards=len(index))


def _read(file: BinaryIO, path: str) -> tuple[str, Contents]:
    head = file.read(512)
    file.seek(0)
    if not head:
        raise Malformed("the file is empty")
    if head.startswith(NPY_MAGIC[: len(head)]):
        return "npy", Contents(read_npy(file, file_size(file)))
    # Before the others: its first bytes are a length, and can be anything.
    if head[8:].lstrip().startswith(b"{") and not any(head[4:8]):
        return "safetensors", Contents(read_safetensors(file))
    if head.startswith(b"PK"):
        return _read_zip(file)
    if (head[0] == 0x80 and b"\x02" <= head[1:2] <= b"\x05") or head.startswith(TEXT_MAGIC):
        return "torch", read_legacy_checkpoint(file)
    for refusal, causes in ((Foreign, _FOREIGN), (Malformed, _FAILED_DOWNLOADS)):
        for magic, cause in causes.items():
            if head.lower().startswith(magic.lower()):
                raise refusal(cause)
    if head[257:262] == b"ustar":
        raise Foreign("a tar archive, or a checkpoint in PyTorch's first format, which `inspect` does not read")
    if path.endswith(".safetensors"):
        raise Malformed("truncated, or not a safetensors file")
    raise Foreign("not a PyTorch checkpoint, a safetensors or NumPy file, or a saved tf.data dataset")


def _read_zip(file: BinaryIO) -> tuple[str, Contents]:
    _check_zip_directory(file)
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            if any(info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for info in members):
                raise Foreign("a zip archive compressed by a method that neither PyTorch nor NumPy uses")
            if min((info.header_offset for info in members), default=0) > 0:  # zipfile sees only the last of them
                raise Malformed(
                    "several archives in one file, as in a shard of a distributed checkpoint, "
                    "which is read only beside its `.metadata`"
                )
            if member := pickle_member(archive):
                return "torch", read_checkpoint(archive, member)
            if any(info.filename.partition("/")[2] == "archive_format" for info in members):
                raise Foreign("a `torch.export` archive, which `inspect` does not read: `torch.export.load` opens it")
            if members and not any(info.filename.endswith(".npy") for info in members):
                raise Foreign("a zip archive, but neither a checkpoint from `torch.save` nor a NumPy `.npz`")
            return "npz", Contents(read_npz(archive))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError):
        raise Malformed("damaged: the zip archive is invalid") from None


def _check_zip_directory(file: BinaryIO) -> None:
    """zipfile loads the whole directory before anything can be counted."""
    file.seek(max(file_size(file) - 2**16 - 22, 0))
    _, found, record = file.read().rpartition(b"PK\x05\x06")
    if not found or len(record) < 18:
        raise Malformed("truncated: the zip archive has no directory at its end")
    if _MAX_ZIP_DIRECTORY_BYTES < int.from_bytes(record[8:12], "little") < 0xFFFFFFFF:
        raise Malformed(f"holds more than the limit of {MAX_TENSORS:,} tensors")


def _check_names(tensors: Sequence[StoredTensor]) -> None:
    """A pickle can repeat one long key at every level for a few bytes each time."""
    totals = accumulate(len(str(key)) + 1 for tensor in tensors for key in tensor.path)
    if any(total > MAX_HEADER_BYTES for total in totals):
        raise Malformed(f"its names are longer than the limit of {MAX_HEADER_BYTES >> 20} MiB")


def _notes(tensors: Sequence[StoredTensor]) -> Iterator[str]:
    floats = Counter(tensor.dtype for tensor in tensors if is_float(tensor.dtype))
    if len(floats) > 1:
        yield "mixed float dtypes: " + ", ".join(f"{count:,} {dtype}" for dtype, count in floats.most_common())
    devices = Counter(tensor.device for tensor in tensors if tensor.device not in (None, "cpu", "meta"))
    if devices:
        counts = ", ".join(f"{count:,} on {device}" for device, count in devices.most_common())
        yield f'saved on a GPU ({counts}): a machine without one needs `torch.load(..., map_location="cpu")`'
    if any(tensor.device == "meta" for tensor in tensors):
        yield "tensors on the meta device were saved without their values"
    if any(tensor.dtype == "object" for tensor in tensors):
        yield "an object array holds Python objects, and no framework converts it to a tensor"


def _saved_dataset(folder: str) -> StoredFile:
    dataset = read_saved_dataset(folder)
    details = {
        "elements": dataset.count,
        "finalized": dataset.finalized,
        "compression": dataset.compression,
        "element_spec": None if dataset.is_snapshot else dataset.element_spec,
        **({"snapshot": True} if dataset.is_snapshot else {}),
    }
    notes = _snapshot_notes(dataset) if dataset.is_snapshot else _save_notes(dataset)
    return StoredFile(folder, "tf.data", dataset.components, details, tuple(notes))


def _snapshot_notes(dataset: SavedDataset) -> Iterator[str]:
    if not dataset.finalized:
        yield "the dataset was not read to its end, so TensorFlow will not reuse this snapshot"
    yield "a snapshot records no keys, nesting or length, and shapes come from the first elements"
    if len(dataset.components) > 1 and (dataset.components[0].dtype, dataset.components[0].shape) == ("int64", ()):
        yield "unless `snapshot` was given a `shard_func`, component 0 is a position that it adds to each element"


def _save_notes(dataset: SavedDataset) -> Iterator[str]:
    if not dataset.finalized:
        yield "the save did not finish, and TensorFlow loads it as an empty dataset without an error"
    if dataset.compression:
        yield f'`Dataset.load` needs `compression="{dataset.compression}"`'
    if not dataset.has_structure:
        yield (
            f"there is no {SPEC_FILE}, as in saves by TensorFlow 2.4, so keys and nesting are unknown and shapes come "
            "from the first elements; the components of a dict are in the order of its sorted keys"
        )
