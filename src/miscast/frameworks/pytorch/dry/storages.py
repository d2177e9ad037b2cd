"""What a program does to a storage itself, past the dispatcher: resizing, copying, mapping and sharing it."""

import os
from functools import partial
from typing import Any

import torch
from torch import UntypedStorage

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.calls import Function
from miscast.frameworks.pytorch.core.tags import unseen
from miscast.frameworks.pytorch.core.values import HOLLOW, KNOWN, set_state_of_storage, state_of_storage
from miscast.frameworks.pytorch.dry import limits, mappings
from miscast.frameworks.pytorch.dry.disclosure import Disclosure

_SMALL_BYTES = limits.FLOATS * 4
_KEPT_BYTES = limits.INTEGERS * 8
_CAN_EXCHANGE = hasattr(UntypedStorage, "_swap_data_ptr_")
_real_size = torch._C.StorageBase.nbytes  # type: ignore[attr-defined]


def install(patches: Patches, disclosure: Disclosure) -> None:
    patches.set(UntypedStorage, "_miscast_values", KNOWN)
    patches.wrap(UntypedStorage, "resize_", partial(_resize, disclosure))
    if not _CAN_EXCHANGE:
        patches.set_all(UntypedStorage, _miscast_size=None, nbytes=_shown_size, size=_shown_size)
    patches.wrap(UntypedStorage, "clone", partial(_clone, disclosure))
    patches.wrap(UntypedStorage, "share_memory_", _share)
    patches.wrap(UntypedStorage, "is_shared", _is_shared)
    patches.set(UntypedStorage, "from_file", staticmethod(partial(_from_file, UntypedStorage.from_file)))
    patches.wrap(torch.TypedStorage, "_new_shared", _new_shared)


def hollow(nbytes: int) -> Any:
    storage = mappings.storage(nbytes)
    set_state_of_storage(storage, HOLLOW)
    return storage


def is_hollow(storage: Any) -> bool:
    return state_of_storage(storage) == HOLLOW


def _resize(disclosure: Disclosure, original: Function, storage: Any, size: int) -> Any:
    """FSDP frees and restores its parameters so. A mapping has a fixed size, and is exchanged for another."""
    is_large = size > (_SMALL_BYTES if is_hollow(storage) else _KEPT_BYTES)
    if size == storage.nbytes() and (is_large or is_hollow(storage)):
        return storage
    is_mapped = not storage.resizable() and (is_hollow(storage) or storage.nbytes() > _SMALL_BYTES)
    if size < 0 or not (is_large or is_mapped) or storage.device.type == "meta":
        return original(storage, size)
    if not _CAN_EXCHANGE:
        return _resize_in_name(disclosure, storage, size) if is_mapped else original(storage, size)
    storage._swap_data_ptr_(UntypedStorage(0, device="cpu"))  # type: ignore[no-untyped-call]
    if size:
        storage._swap_data_ptr_(mappings.storage(size))
        set_state_of_storage(storage, HOLLOW)
    return storage


def _resize_in_name(disclosure: Disclosure, storage: Any, size: int) -> Any:
    """The mapping stays, which costs nothing, and only Python is told of the new size."""
    if size > _real_size(storage):
        disclosure.refuse("enlarging a large storage, on this release of PyTorch,")
    storage._miscast_size = size
    set_state_of_storage(storage, HOLLOW)
    return storage


def _shown_size(storage: Any) -> Any:
    return _real_size(storage) if storage._miscast_size is None else storage._miscast_size


def _clone(disclosure: Disclosure, original: Function, storage: Any) -> Any:
    if is_hollow(storage) or (storage.nbytes() > _KEPT_BYTES and storage.data_ptr()):
        disclosure.values_are_made_up()
        return hollow(storage.nbytes())
    return original(storage)


def _share(original: Function, storage: Any, *args: Any, **kwargs: Any) -> Any:
    """There is nothing in a hollow storage for another process to see."""
    if not is_hollow(storage):
        return original(storage, *args, **kwargs)
    storage._miscast_is_shared = True
    return storage


def _is_shared(original: Function, storage: Any) -> bool:
    return bool(getattr(storage, "_miscast_is_shared", False) or original(storage))


def _new_shared(original: Function, storage: Any, size: int, *, device: Any = None) -> Any:
    """A loader's worker collates into this. Shared memory is taken as soon as it is asked for."""
    if size <= limits.of(storage.dtype):
        return original(storage, size, device=device)
    with unseen():
        untyped = mappings.storage(size * storage.dtype.itemsize)
        return torch.TypedStorage(wrap_storage=untyped, dtype=storage.dtype, _internal=True)  # type: ignore[no-untyped-call]


def _from_file(original: Function, filename: Any, shared: bool = False, nbytes: int = 0) -> Any:
    """The system would refuse PyTorch's private mapping of a file that is larger than the memory."""
    if shared or nbytes <= _KEPT_BYTES or not os.path.isfile(filename) or os.path.getsize(filename) < nbytes:
        return original(filename, shared, nbytes)
    return mappings.storage_of_file(filename, nbytes)
