"""Storages on a virtual device. They never pass through the function mode, so their methods are patched."""

import sys
from functools import partial
from typing import Any

import torch
from torch import UntypedStorage

from miscast.frameworks.common.lineage import Link, link
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.core.calls import Function
from miscast.frameworks.pytorch.virtual.device.devices import Devices, is_gpu, parse
from miscast.model.origins import How
from miscast.source.sites import here_with_callers

_real_device = vars(torch._C.StorageBase)["device"].__get__


def install(patches: Patches, devices: Devices) -> None:
    for kind in (UntypedStorage, torch.TypedStorage):
        patches.set(kind, "device", property(lambda storage: _device_for_caller(storage)))
        patches.set(kind, "is_cuda", property(lambda storage: _device_for_caller(storage).type == "cuda"))
    patches.wrap(UntypedStorage, "to", partial(_to, devices))
    patches.wrap(UntypedStorage, "clone", _clone)
    patches.set(UntypedStorage, "cpu", lambda storage: storage.to(device="cpu"))
    patches.set(UntypedStorage, "mps", lambda storage: storage.to(device="mps"))
    patches.set(UntypedStorage, "get_device", lambda storage: parse(device_of(storage)).index)
    patches.set(UntypedStorage, "__new__", staticmethod(partial(_new, devices)))


def link_of(storage: Any) -> Link | None:
    return tags.storage_link(_untyped(storage))


def set_link(storage: Any, chain: Link | None) -> None:
    tags.set_storage_link(_untyped(storage), chain)


def virtual_device_of(storage: Any) -> str | None:
    chain = link_of(storage)
    return chain.device if chain is not None and is_gpu(chain.device) else None


def device_of(storage: Any) -> str:
    return virtual_device_of(storage) or str(_real_device(_untyped(storage)))


def _untyped(storage: Any) -> Any:
    return getattr(storage, "_untyped_storage", storage)


def _device_for_caller(storage: Any) -> torch.device:
    """PyTorch's own code allocates and copies by the answer, so it gets the real device."""
    if sys._getframe(2).f_globals.get("__name__", "").startswith("torch."):
        return _real_device(_untyped(storage))  # type: ignore[no-any-return]
    return parse(device_of(storage))


def _new(devices: Devices, kind: type[UntypedStorage], *args: Any, **kwargs: Any) -> UntypedStorage:
    device = None if kwargs.get("device") is None else devices.resolve(kwargs["device"])
    if not is_gpu(device):
        return torch._C.StorageBase.__new__(kind, *args, **kwargs)
    storage = torch._C.StorageBase.__new__(kind, *args, **{**kwargs, "device": "cpu"})
    set_link(storage, link(How.MADE, "UntypedStorage", here_with_callers(), torch.uint8, device))
    return storage


def _to(
    devices: Devices, original: Function, storage: UntypedStorage, *, device: Any, non_blocking: bool = False
) -> Any:
    source, target = device_of(storage), devices.resolve(device)
    if target == source:
        return storage
    if not (is_gpu(target) or (is_gpu(source) and target == "cpu")):
        return original(storage, device=device, non_blocking=non_blocking)
    moved, parent = storage.clone(), link_of(storage)  # type: ignore[no-untyped-call]
    set_link(moved, link(How.MOVED, "to", here_with_callers(), parent.dtype if parent else torch.uint8, target, parent))
    return moved


def _clone(original: Function, storage: UntypedStorage) -> Any:
    copy = original(storage)
    set_link(copy, link_of(storage))
    return copy
