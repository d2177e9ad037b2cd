"""The ways to make a tensor that no function mode sees."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import modestack
from miscast.frameworks.pytorch.core.backend import Backend
from miscast.frameworks.pytorch.core.calls import Args, Function, argument, tensors_in
from miscast.frameworks.pytorch.core.observer import Observer
from miscast.frameworks.pytorch.core.tags import device_of, dtype_of, link_of, real_device_of, record, set_link
from miscast.frameworks.pytorch.intercept import factories
from miscast.frameworks.pytorch.virtual.backend import VirtualBackend
from miscast.frameworks.pytorch.virtual.device.devices import Devices, is_gpu
from miscast.frameworks.pytorch.virtual.ops import wording
from miscast.model.origins import How

_LEGACY_NAMES = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")


def install(patches: Patches, backend: Backend, observer: Observer) -> None:
    devices = backend.devices if isinstance(backend, VirtualBackend) else None
    for name in ("from_numpy", "frombuffer"):
        patches.wrap(torch, name, partial(_convert, observer))
        getattr(torch, name).__qualname__ = name  # so that it can be pickled, as a transform for a spawned worker is
    patches.wrap(torch.utils.dlpack, "from_dlpack", partial(_from_dlpack, backend))
    patches.set(torch, "from_dlpack", torch.utils.dlpack.from_dlpack)
    patches.set(Tensor, "__init__", lambda tensor, /, *args, **kwargs: _initialise(devices, tensor, args))
    for name in _LEGACY_NAMES:
        patches.set(torch, f"{name}Tensor", _stand_in(observer, getattr(torch, f"{name}Tensor")))
    patches.wrap(torch._C, "_set_default_tensor_type", lambda setter, cls: setter(getattr(cls, "_real", cls)))
    patches.wrap(torch.nested, "nested_tensor", partial(_nested_tensor, backend))
    if devices:
        patches.wrap(Tensor, "set_", partial(_set, observer))
        patches.wrap(Tensor, "_make_wrapper_subclass", partial(_make_wrapper_subclass, devices))
        patches.set(Tensor, "_make_wrapper_subclass", staticmethod(vars(Tensor)["_make_wrapper_subclass"]))


def _convert(observer: Observer, convert: Function, *args: Any, **kwargs: Any) -> Tensor:
    try:
        result: Tensor = convert(*args, **kwargs)
    except TypeError:
        result = observer.watched(convert, *args, **kwargs)
    record(result, How.CONVERTED, convert.__name__, "cpu")
    return result


def _from_dlpack(backend: Backend, convert: Function, ext_tensor: Any, **kwargs: Any) -> Tensor:
    device = kwargs.pop("device") if backend.virtual and "device" in kwargs else None
    with modestack.suspended():
        result: Tensor = convert(ext_tensor, **kwargs)
    if isinstance(ext_tensor, Tensor):
        set_link(result, link_of(ext_tensor))
    elif isinstance(backend, VirtualBackend) and (chain := backend.capsules.link_in(ext_tensor, result)) is not None:
        set_link(result, chain)
    else:  # a bare capsule does not say which virtual device its tensor was on
        is_known = hasattr(ext_tensor, "__dlpack__") or not backend.virtual
        record(result, How.CONVERTED, "from_dlpack", real_device_of(result) if is_known else None)
    return result if device is None else result.to(device)


def _initialise(devices: Devices | None, tensor: Tensor, args: Args) -> None:
    """Runs after `torch.Tensor(...)`. Its `__new__` is left alone, because dynamo checks that one's signature."""
    if type(tensor) is Tensor:  # a subclass's arguments may mean anything
        _trace_legacy(tensor, "Tensor", args)
        if devices and devices.of_default_type and not (args and isinstance(args[0], Tensor)):
            tensor.data = tensor.to(devices.of_default_type)


def _trace_legacy(result: Tensor, name: str, args: Args) -> Tensor:
    if not (args and isinstance(args[0], Tensor | torch.UntypedStorage | torch.TypedStorage)):
        is_size = all(isinstance(value, int | torch.Size) for value in args)
        record(result, How.MADE if is_size else How.CONVERTED, name, real_device_of(result))
    return result


class _LegacyType(type):
    """The metaclass of the stand-ins for `torch.LongTensor` and its kin, whose own classes cannot be patched."""

    __module__, __qualname__ = "torch", "tensortype"  # as Dynamo knows the real classes' own
    _real: Any
    _observer: Observer

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        def construct(*args: Any, **kwargs: Any) -> Tensor:
            if args and isinstance(args[0], Tensor) and is_gpu(device := device_of(args[0])):
                raise TypeError(wording.legacy_options(cls._real.dtype, "cpu", dtype_of(args[0]), str(device)))
            return _trace_legacy(cls._real(*args, **kwargs), cls._real.__name__, args)

        construct.__name__ = cls._real.__name__
        return cls._observer.watched(construct, *args, **kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls._real) and not is_gpu(device_of(value))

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


def _stand_in(observer: Observer, real: Any) -> type:
    # `Tensor.type` reads the C-level name of the class that it is given, so that name has the module in it.
    namespace = {"_real": real, "_observer": observer, "__module__": "torch", "__qualname__": real.__name__}
    return _LegacyType(f"torch.{real.__name__}", (), namespace)


def _nested_tensor(backend: Backend, make: Function, tensor_list: Any, **kwargs: Any) -> Any:
    if kwargs.get("layout") is torch.jagged or not modestack.is_on():  # the jagged layout is built in Python
        return make(tensor_list, **kwargs)
    parts = tensors_in((tensor_list,))
    if backend.virtual and parts and kwargs.get("device") is None:
        kwargs["device"] = parts[0].device
    with modestack.suspended():
        return factories.make(backend, "nested_tensor", make, (tensor_list,), kwargs)


def _make_wrapper_subclass(devices: Devices, make: Function, *args: Any, **kwargs: Any) -> Tensor:
    if kwargs.get("device") is None or not modestack.is_on():
        return make(*args, **kwargs)  # type: ignore[no-any-return]
    device = devices.target_of(kwargs["device"])
    result: Tensor = make(*args, **({**kwargs, "device": "cpu"} if is_gpu(device) else kwargs))
    record(result, How.MADE, args[0].__name__, device)
    return result


def _set(observer: Observer, original: Function, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    """`set_` gives a tensor another storage, but cannot change its device."""
    chain = link_of(tensor)

    def set_(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        source = argument(args, kwargs, 0, "source")
        wanted, got = device_of(tensor), device_of(source) if isinstance(source, Tensor) else None
        if wanted and got and wanted != got:
            raise RuntimeError(wording.storage_set(wanted, got))
        return original(tensor, *args, **kwargs)

    result = observer.watched(set_, tensor, *args, **kwargs)
    if chain and link_of(tensor) is None and (is_gpu(chain.device) or not (args or kwargs)):
        set_link(tensor, chain)
    return result
