"""Tensors that cross to another process, as a data loader's batches do, keep their device and their history."""

import pickle
from functools import lru_cache, partial
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import UntypedStorage

from miscast.frameworks.common.lineage import link
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import values
from miscast.frameworks.pytorch.core.backend import Backend
from miscast.frameworks.pytorch.core.calls import Args, Function
from miscast.frameworks.pytorch.dry import mappings
from miscast.frameworks.pytorch.virtual.api import storages
from miscast.frameworks.pytorch.virtual.backend import VirtualBackend
from miscast.frameworks.pytorch.virtual.device.devices import Devices, cuda_error, parse
from miscast.model.origins import How
from miscast.source.sites import here

# Every batch of a loader has the same few links, and resolving one reads source files.
_packed = lru_cache(maxsize=4096)(pickle.dumps)
_unpacked = lru_cache(maxsize=4096)(pickle.loads)


def install(patches: Patches, backend: Backend) -> None:
    """Serves real devices too, for the sake of origins."""
    original = ForkingPickler._extra_reducers[UntypedStorage]  # type: ignore[attr-defined]

    def reduce_with_link(storage: UntypedStorage) -> Any:
        chain = storages.link_of(storage)
        state = values.state_of_storage(storage)
        reduced = (mappings.storage, (storage.nbytes(),)) if state == values.HOLLOW else original(storage)
        return reduced if chain is None and not state else (_rebuild, (*reduced, _packed(chain), state))

    ForkingPickler.register(UntypedStorage, reduce_with_link)
    patches.on_undo(lambda: ForkingPickler.register(UntypedStorage, original))
    if isinstance(backend, VirtualBackend):
        patches.wrap(torch.TypedStorage, "_new_shared", partial(_new_shared, backend.devices))


def _rebuild(rebuild: Function, args: Args, packed: bytes, state: int) -> Any:
    storage = rebuild(*args)
    if state:
        values.set_state_of_storage(storage, state)
    storages.set_link(storage, _unpacked(packed))
    if storage.is_cuda:  # opening a GPU's memory initialises CUDA, which a forked child cannot do
        torch.cuda.init()  # type: ignore[no-untyped-call]
    return storage


def _new_shared(devices: Devices, original: Function, storage: Any, size: int, *, device: Any = None) -> Any:
    """A worker collates its batch into this storage."""
    if device is None or parse(device, devices.kind).type != devices.kind:
        return original(storage, size, device=device)
    if devices.in_bad_fork:
        raise cuda_error("initialization error")
    shared = original(storage, size, device="cpu")
    storages.set_link(shared, link(How.MADE, "new", here(), storage.dtype, devices.resolve(device)))
    return shared
