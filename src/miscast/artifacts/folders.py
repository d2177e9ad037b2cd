"""Finds what is saved in a folder, such as a model's, a training run's or a snapshot's."""

import os
from collections.abc import Iterator
from contextlib import suppress

from miscast.artifacts.distributed import SHARD_SUFFIX, is_metadata, metadata_of
from miscast.artifacts.formats import read_stored
from miscast.artifacts.indexes import INDEX_NAME, read_index
from miscast.artifacts.limits import MAX_FILES, ForeignFile, UnreadableFile
from miscast.artifacts.tfdata import METADATA_FILE, SPEC_FILE
from miscast.model.stored import StoredFile

_OURS = (".safetensors", ".pt", ".pth", ".pth.tar", ".ptl", ".ckpt", ".npy", ".npz", SHARD_SUFFIX)
# These may hold weights in another format, which is worth a line and is no error.
_PERHAPS_OURS = (".bin", ".pkl", ".pt2", ".h5", ".hdf5", ".keras", ".msgpack", ".onnx", ".gguf", ".index", ".tflite")


def read_path(path: str) -> Iterator[StoredFile | UnreadableFile]:
    """All that a file or folder holds. A ForeignFile is yielded only for a file that the user did not name."""
    try:
        members = _members(path) if os.path.isdir(path) else [path]
    except UnreadableFile as error:
        yield error
        return
    was_foreign = 0
    for member in members:
        try:
            yield read_stored(member)
        except UnreadableFile as error:
            is_incidental = isinstance(error, ForeignFile) and member != path and _may_be_foreign(member)
            was_foreign += is_incidental
            yield error if is_incidental else UnreadableFile(str(error))
    if was_foreign == len(members):
        yield UnreadableFile(f"{path}: it holds no PyTorch, safetensors or NumPy file, and no saved tf.data dataset")


def is_saved_name(path: str) -> bool:
    name = os.path.basename(path)
    is_description = is_metadata(name) or bool(INDEX_NAME.search(name)) or name in (METADATA_FILE, SPEC_FILE)
    return is_description or name.lower().endswith(_OURS + _PERHAPS_OURS)


def _may_be_foreign(path: str) -> bool:
    name = os.path.basename(path).lower()
    return not name.endswith(_OURS) and "pytorch_model" not in name


def _members(root: str) -> list[str]:
    members: list[str] = []
    visited = set()
    for folder, folders, names in os.walk(root, onerror=_refuse, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited or "pyvenv.cfg" in names or "conda-meta" in folders:
            folders.clear()
        elif METADATA_FILE in names:
            members.append(folder)
            folders.clear()
        else:
            members += _saved_files(folder, names)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
        visited.add(real)
        if max(len(members), len(visited)) > MAX_FILES:
            raise UnreadableFile(f"{root}: it holds more than the limit of {MAX_FILES:,} saved files or folders")
    return members


def _saved_files(folder: str, names: list[str]) -> list[str]:
    """A shard is left to the file that describes it. Hidden files include the `._model.pt` that macOS leaves."""
    shown = (name for name in sorted(names) if is_metadata(name) or not name.startswith("."))
    paths = [os.path.join(folder, name) for name in shown if is_saved_name(name)]
    shards: set[str] = set()
    for index in filter(INDEX_NAME.search, paths):
        with suppress(UnreadableFile):  # it is reported when it is read
            shards.update(map(os.path.normpath, read_index(index)))
    return [path for path in paths if os.path.normpath(path) not in shards and not metadata_of(path)]


def _refuse(error: OSError) -> None:
    raise UnreadableFile(f"{error.filename}: {(error.strerror or str(error)).lower()}")
