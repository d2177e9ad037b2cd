"""`torch.Tensor(...)`, and stand-ins for `torch.LongTensor`, `torch.cuda.FloatTensor` and their kin."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.backend import Backend
from miscast.frameworks.pytorch.core.calls import Args, Function
from miscast.frameworks.pytorch.core.observer import Observer
from miscast.frameworks.pytorch.core.tags import device_of, dtype_of, real_device_of, record, unseen
from miscast.frameworks.pytorch.virtual.backend import VirtualBackend
from miscast.frameworks.pytorch.virtual.device.devices import Devices, is_gpu, parse
from miscast.frameworks.pytorch.virtual.ops import wording
from miscast.model.origins import How

_CPU_TYPES = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")


class _StandIn(type):
    """The real classes cannot be patched, and CUDA's reach for the real driver."""

    __module__, __qualname__ = "torch", "tensortype"  # as Dynamo knows the real classes' own
    _real: Any
    _on_cpu: Any
    _construct: Function
    _observer: Observer

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        def construct(*args: Any, **kwargs: Any) -> Any:
            return cls._construct(cls._on_cpu, *args, **kwargs)

        construct.__name__ = cls.__name__
        return cls._observer.watched(construct, *args, **kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls._on_cpu) and is_gpu(device_of(value)) == cls._real.is_cuda

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls._real, name)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls._real

    def __hash__(cls) -> int:
        return hash(cls._real)

    def __repr__(cls) -> str:
        return repr(cls._real)

    @property
    def __name__(cls) -> str:  # type: ignore[override]
        return str(cls._real.__name__)


def install(patches: Patches, backend: Backend, observer: Observer) -> None:
    devices = backend.devices if isinstance(backend, VirtualBackend) else None

    def stand_in(module: Any, name: str, on_cpu: Any, construct: Function) -> None:
        parts = {"_real": getattr(module, name), "_on_cpu": on_cpu, "_construct": construct, "_observer": observer}
        names = {"__module__": module.__name__, "__qualname__": name}
        # `Tensor.type` reads the C-level name of the class that it is given, so that name has the module in it.
        patches.set(module, name, _StandIn(f"{module.__name__}.{name}", (), parts | names))

    def initialise(tensor: Tensor, /, *args: Any, **kwargs: Any) -> None:
        """Runs after `torch.Tensor(...)`. Its `__new__` is left alone, because dynamo checks that one's signature."""
        if type(tensor) is Tensor:  # a subclass's arguments may mean anything
            _trace(tensor, "Tensor", args)
            if devices and devices.of_default_type and not (args and isinstance(args[0], Tensor)):
                tensor.data = tensor.to(devices.of_default_type)

    def set_default(original: Function, tensor_type: Any) -> None:
        original(getattr(tensor_type, "_on_cpu", tensor_type))
        if devices:
            devices.of_default_type = "cuda" if isinstance(tensor_type, _StandIn) and tensor_type.is_cuda else None

    if devices and devices.kind == "cuda":
        for module, on_cpu in ((torch.cuda, torch), (torch.cuda.sparse, torch.sparse)):
            for name, real in list(vars(module).items()):
                if name.endswith("Tensor") and real in torch._tensor_classes:
                    stand_in(module, name, getattr(on_cpu, name), partial(_on_cuda, devices))
    for name in (f"{dtype}Tensor" for dtype in _CPU_TYPES):
        stand_in(torch, name, getattr(torch, name), _on_cpu)
    patches.set(Tensor, "__init__", initialise)
    patches.wrap(torch._C, "_set_default_tensor_type", set_default)


def _on_cpu(cpu_type: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    if args and isinstance(args[0], Tensor) and is_gpu(device := device_of(args[0])):
        raise TypeError(wording.legacy_options(cpu_type.dtype, "cpu", dtype_of(args[0]), str(device)))
    return _trace(cpu_type(*args, **kwargs), cpu_type.__name__, args)


def _on_cuda(devices: Devices, cpu_type: Any, /, *args: Any, device: Any = None, size: Any = None) -> Tensor:
    args = args if size is None else (torch.Size(size),)
    device = "cuda" if device is None else device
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
    record(result, _how(args), cpu_type.__name__, target)
    return result


def _trace(result: Tensor, name: str, args: Args) -> Tensor:
    if not (args and isinstance(args[0], Tensor | torch.UntypedStorage | torch.TypedStorage)):
        record(result, _how(args), name, real_device_of(result))
    return result


def _how(args: Args) -> How:
    return How.MADE if all(isinstance(value, int | torch.Size) for value in args) else How.CONVERTED
