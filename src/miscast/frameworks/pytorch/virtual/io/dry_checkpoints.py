"""Files of `torch.save` in a dry run. A large storage is neither read nor written.

Its record is left empty, so that outside a dry run the file fails to load, and never passes for a trained model.
"""

import json
import struct
from functools import partial
from typing import Any

import torch
from torch import UntypedStorage

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.calls import Function
from miscast.frameworks.pytorch.core.tags import TensorBase, unseen
from miscast.frameworks.pytorch.core.values import HOLLOW, KNOWN, set_state_of_storage, state_of_storage
from miscast.frameworks.pytorch.dry import limits, mappings
from miscast.frameworks.pytorch.dry.disclosure import Disclosure
from miscast.frameworks.pytorch.virtual.io.checkpoints import PickleModule

RECORD = ".made_up_values"

_COUNT = struct.Struct("<q")  # of elements, before each storage in the old format. We put a state there, negated


def install(patches: Patches, disclosure: Disclosure) -> None:
    patches.wrap(torch.serialization, "_save", _save)
    patches.wrap(torch.serialization, "_load", partial(_load, disclosure))
    patches.wrap(UntypedStorage, "_write_file", _write_in_old_format)
    patches.wrap(UntypedStorage, "_set_from_file", partial(_read_from_old_format, disclosure))


class _Archive:
    def __init__(self, archive: Any) -> None:
        self._archive = archive
        self.states: dict[str, int] = {}  # by record, where the values are not known
        self.dtypes: dict[str, torch.dtype] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._archive, name)

    def note(self, saved: Any) -> Any:
        """Takes the persistent id of a storage, which alone tells its dtype."""
        if isinstance(saved, tuple) and saved[:1] == ("storage",):
            kind = saved[1]
            self.dtypes[f"data/{saved[2]}"] = getattr(kind, "_dtype", None) or getattr(kind, "dtype", torch.uint8)
        return saved

    def _is_large(self, name: str, nbytes: int) -> bool:
        dtype = self.dtypes.get(name, torch.uint8)
        return nbytes > limits.of(dtype) * dtype.itemsize

    def write_record(self, name: str, data: Any, nbytes: int) -> None:
        if isinstance(data, UntypedStorage):
            if state := HOLLOW if self._is_large(name, nbytes) else state_of_storage(data):
                self.states[name] = state
            if state == HOLLOW:
                data, nbytes = b"", 0
        self._archive.write_record(name, data, nbytes)

    def get_storage_from_record(self, name: str, nbytes: int, kind: Any) -> torch.Tensor:
        state = HOLLOW if self._is_large(name, nbytes) else self.states.get(name, KNOWN)
        if state == HOLLOW and self._archive.has_record(name):
            with unseen():
                tensor = mappings.flat(nbytes, torch.uint8)
        else:
            tensor = self._archive.get_storage_from_record(name, nbytes, kind)
        with unseen():
            set_state_of_storage(TensorBase.untyped_storage(tensor), state)
        self.states |= {name: state} if state else {}
        return tensor


def _save(save: Function, value: Any, archive: Any, pickle: Any, *args: Any, **kwargs: Any) -> None:
    writer = _Archive(archive)

    class Pickler(pickle.Pickler):  # type: ignore[misc]
        def __init_subclass__(cls) -> None:
            super().__init_subclass__()
            if identify := vars(cls).get("persistent_id"):
                cls.persistent_id = lambda self, value: writer.note(identify(self, value))

    save(value, writer, PickleModule(pickle, Pickler=Pickler), *args, **kwargs)
    if writer.states:
        text = json.dumps(writer.states)
        archive.write_record(RECORD, text, len(text))


def _load(
    disclosure: Disclosure, load: Function, archive: Any, map_location: Any, pickle: Any, *args: Any, **kwargs: Any
) -> Any:
    reader = _Archive(archive)
    if archive.has_record(RECORD):
        reader.states = json.loads(archive.get_record(RECORD))

    class Unpickler(pickle.Unpickler):  # type: ignore[misc]
        def load(self) -> Any:
            restore = self.persistent_load  # type: ignore[has-type]
            self.persistent_load = lambda saved: restore(reader.note(saved))
            try:
                return super().load()
            finally:
                self.persistent_load = restore

    kwargs.pop("overall_storage", None)  # `mmap=True` would go round the reader
    result = load(reader, map_location, PickleModule(pickle, Unpickler=Unpickler), *args, **kwargs)
    if reader.states:
        disclosure.values_are_made_up()
    return result


def _is_large(storage: Any, element_size: int) -> bool:
    """The old format does not tell us the dtype. Elements of one byte or of eight are most often integers."""
    return bool(storage.nbytes() > element_size * (limits.INTEGERS if element_size in (1, 8) else limits.FLOATS))


def _write_in_old_format(write: Function, storage: Any, file: Any, is_real: bool, has_size: bool, size: int) -> None:
    """Also how `pickle` writes a tensor."""
    state = HOLLOW if _is_large(storage, size) else state_of_storage(storage)
    if state and has_size:
        file.write(_COUNT.pack(-state))
        file.flush()
    if state != HOLLOW or not has_size:
        write(storage, file, is_real, has_size, size)


def _read_from_old_format(
    disclosure: Disclosure, read: Function, storage: Any, file: Any, offset: int | None, is_real: bool, size: int
) -> Any:
    start = file.tell() if offset is None else offset
    file.seek(start)
    first = file.read(_COUNT.size)
    count = _COUNT.unpack(first)[0] if len(first) == _COUNT.size else 0
    state, after = max(-count, KNOWN), start + _COUNT.size
    if state == HOLLOW:
        file.seek(after)
    elif _is_large(storage, size) and count * size == storage.nbytes():
        state = HOLLOW
        file.seek(after + storage.nbytes())
    else:
        file.seek(after if state else start)
        read(storage, file, file.tell() if is_real else None, is_real, size)
    set_state_of_storage(storage, state)
    if state == HOLLOW and storage.resizable():  # its memory was never set, and only a mapping reads as zeros
        nbytes = storage.nbytes()
        storage.resize_(0).resize_(nbytes)
    if state:
        disclosure.values_are_made_up()
    return storage
