"""TorchScript archives. C++ writes them for the CPU, and an extra file in the archive lists the virtual devices."""

import io
import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.core.calls import Function, tensors_in
from miscast.frameworks.pytorch.virtual import gaps
from miscast.frameworks.pytorch.virtual.device.devices import Devices, is_gpu
from miscast.frameworks.pytorch.virtual.io.checkpoints import RECORD, Placement
from miscast.model.origins import How


def install(patches: Patches, devices: Devices | None) -> None:
    patches.wrap(torch.jit, "load", partial(_load, devices))
    if devices:
        # Each class has its own copy of the methods.
        for kind in (torch.jit._script.RecursiveScriptModule, torch.jit.ScriptModule):
            patches.wrap(kind, "save", _save)
            patches.wrap(kind, "save_to_buffer", _save_to_buffer)


def _load(
    devices: Devices | None, original: Function, f: Any, map_location: Any = None, *args: Any, **kwargs: Any
) -> Any:
    device, placement = None, Placement()
    if devices:
        map_location = torch.jit._serialization.validate_map_location(map_location)  # type: ignore[no-untyped-call]
        if not isinstance(f, str | os.PathLike):
            f = io.BytesIO(f.read())
        places = {
            devices.resolve(place)
            for place in ([map_location] if map_location else _read_places(devices.kind, f, placement))
        }
        if any(map(is_gpu, places)):
            map_location = "cpu"
        device = places.pop() if len(places) == 1 else None
    module = original(f, map_location, *args, **kwargs)
    if devices and device is None and map_location:
        gaps.pass_over("a TorchScript file that spans several devices")
    for name, tensor in _state_of(module):
        place = devices.resolve(placement.tensors[name]) if devices and name in placement.tensors else device
        tags.record(tensor, How.LOADED, "load", place if devices else tags.device_of(tensor))
    return module


def _save(original: Function, module: Any, f: Any, **kwargs: Any) -> None:
    original(module, f, **_with_placement(module, **kwargs))


def _save_to_buffer(original: Function, module: Any, _extra_files: Any = None, **kwargs: Any) -> Any:
    return original(module, **_with_placement(module, _extra_files, **kwargs))


def _with_placement(module: Any, _extra_files: Any = None, **kwargs: Any) -> dict[str, Any]:
    places = ((name, tags.device_of(tensor)) for name, tensor in _state_of(module))
    placement = Placement({name: device for name, device in places if device and is_gpu(device)})
    return {**kwargs, "_extra_files": {**(_extra_files or {}), **({RECORD: placement.text()} if placement else {})}}


def _state_of(module: Any) -> Iterator[tuple[str, Tensor]]:
    """Parameters, buffers and plain tensor attributes, of the module and of all within it."""
    for name, value in torch._C._jit_debug_module_iterators(module._c)["named_attributes_r"]:  # type: ignore[attr-defined]
        for position, tensor in enumerate(tensors_in([value])):
            yield f"{name}[{position}]", tensor


def _read_places(kind: str, file: Any, placement: Placement) -> set[str]:
    """Fill in the placement. Returns the devices that the archive names for PyTorch, as one from hardware does."""
    try:
        reader = torch._C.PyTorchFileReader(io.BytesIO(file.getvalue()) if isinstance(file, io.BytesIO) else str(file))
        if f"extra/{RECORD}" in reader.get_all_records():
            placement.read(kind, reader.get_record(f"extra/{RECORD}"))
        return set(_locations(reader.get_record("data.pkl")))
    except (RuntimeError, ValueError):
        return set()  # PyTorch's own loader says what is wrong with the file


def _locations(pickled: bytes) -> Iterator[str]:
    """A storage is `("storage", type, key, location, size)` and BINPERSID, so its location is the latest string."""
    import pickletools

    memo: dict[Any, str | None] = {}
    latest = pushed = None
    for operation, argument, _ in pickletools.genops(pickled):
        if operation.name.endswith("BINPUT"):
            memo[argument] = pushed
        elif operation.name == "BINPERSID" and latest:
            yield latest
        pushed = argument if operation.name == "BINUNICODE" else None
        if operation.name.endswith("BINGET"):
            pushed = memo.get(argument)
        latest = pushed or latest
