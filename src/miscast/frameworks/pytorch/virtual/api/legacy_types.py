"""`torch.cuda.FloatTensor` and its kin, whose own classes reach for the real driver."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.calls import Function
from miscast.frameworks.pytorch.core.observer import Observer
from miscast.frameworks.pytorch.core.tags import device_of, dtype_of, record, unseen
from miscast.frameworks.pytorch.virtual.device.devices import Devices, is_gpu, parse
from miscast.frameworks.pytorch.virtual.ops import wording
from miscast.model.origins import How


class _CudaType(type):
    _on_cuda: Any
    _on_cpu: Any
    _devices: Devices
    _observer: Observer

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        def construct(*args: Any, device: Any = None, size: Any = None) -> Tensor:
            args = args if size is None else (torch.Size(size),)
            return _construct(cls._devices, cls._on_cpu, args, "cuda" if device is None else device)

        construct.__name__ = cls.__name__
        return cls._observer.watched(construct, *args, **kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls._on_cpu) and is_gpu(device_of(value))

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls._on_cuda, name)

    def __repr__(cls) -> str:
        return repr(cls._on_cuda)


def install(patches: Patches, devices: Devices, observer: Observer) -> None:
    for module, on_cpu in ((torch.cuda, torch), (torch.cuda.sparse, torch.sparse)):
        for name, real in list(vars(module).items()):
            if name.endswith("Tensor") and real in torch._tensor_classes:
                namespace = {"_on_cuda": real, "_on_cpu": getattr(on_cpu, name), "__module__": module.__name__}
                patches.set(module, name, _CudaType(name, (), namespace | {"_devices": devices, "_observer": observer}))
    patches.wrap(torch._C, "_set_default_tensor_type", partial(_set_default_type, devices))


def _construct(devices: Devices, cpu_type: Any, args: tuple[Any, ...], device: Any) -> Tensor:
    kind = parse(device).type
    if kind != "cuda":
        raise RuntimeError(wording.legacy_device("cuda", kind))
    target, source = devices.resolve(device), args[0] if args else None
    if isinstance(source, Tensor) and cpu_type.layout is torch.strided:
        found = device_of(source) or target
        if not is_gpu(found) or dtype_of(source) is not cpu_type.dtype:
            raise TypeError(wording.legacy_options(cpu_type.dtype, "cuda", dtype_of(source), found))
        return source.view_as(source)
    with unseen():
        result: Tensor = cpu_type(*args)
        if not torch.is_storage(source):
            result = result.clone()  # it may share an array's memory
    is_size = all(isinstance(value, int | torch.Size) for value in args)
    record(result, How.MADE if is_size else How.CONVERTED, cpu_type.__name__, target)
    return result


def _set_default_type(devices: Devices, original: Function, tensor_type: Any) -> None:
    is_cuda = isinstance(tensor_type, _CudaType)
    original(tensor_type._on_cpu if is_cuda else tensor_type)
    devices.of_default_type = "cuda" if is_cuda else None
