"""What a tensor on a virtual device says about itself, and what it refuses."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.pytorch.core import modestack
from miscast.frameworks.pytorch.core.calls import Args, Function, Handler, Kwargs, argument
from miscast.frameworks.pytorch.core.tags import (
    TensorBase,
    device_of,
    dtype_of,
    is_pinned,
    link_of,
    pin,
    set_link,
)
from miscast.frameworks.pytorch.virtual.device.devices import UNKNOWN, device_named, is_gpu, parse
from miscast.frameworks.pytorch.virtual.ops import wording


def _device(func: Function, args: Args, kwargs: Kwargs) -> Any:
    chain = link_of(args[0])
    if chain is not None:
        return device_named(chain.device)
    real = func(*args)
    return UNKNOWN if real.type == "cpu" else real


def _is_on(kind: str) -> Handler:
    def is_on(func: Function, args: Args, kwargs: Kwargs) -> Any:
        chain = link_of(args[0])
        return func(*args) if chain is None or chain.device is None else chain.device.startswith(kind)

    return is_on


def _get_device(func: Function, args: Args, kwargs: Kwargs) -> Any:
    device = device_of(argument(args, kwargs, 0, "input"))
    return device_named(device).index if is_gpu(device) else func(*args, **kwargs)


def _make_device(kind: str, func: Function, args: Args, kwargs: Kwargs) -> Any:
    given = argument(args, kwargs, 0, "device")
    if given is UNKNOWN:
        return UNKNOWN
    return parse(given, kind) if hasattr(given, "__index__") else func(*args, **kwargs)


def _parse_to(kind: str, func: Function, args: Args, kwargs: Kwargs) -> Any:
    """How `Module.to` reads its arguments."""
    first = argument(args, kwargs, 0, "device", "tensor")
    if isinstance(first, Tensor):
        return device_named(device_of(first)), *func(*args, **kwargs)[1:]
    if type(first) is int or first is UNKNOWN:
        parsed = func("cpu", *args[1:], **{key: value for key, value in kwargs.items() if key != "device"})
        return first if first is UNKNOWN else parse(first, kind), *parsed[1:]
    return func(*args, **kwargs)


def _numpy(func: Function, args: Args, kwargs: Kwargs) -> Any:
    device = device_of(args[0])
    if device is None or not is_gpu(device):
        return func(*args, **kwargs)
    if kwargs.get("force"):
        return func(*args, **kwargs).copy()
    raise TypeError(wording.to_numpy(device))


def _repr(func: Function, args: Args, kwargs: Kwargs) -> Any:
    if not is_gpu(device_of(args[0])) or torch.nn.parameter.is_lazy(args[0]):
        return func(*args, **kwargs)
    with modestack.resumed(), torch._C.DisableTorchFunctionSubclass():
        return torch._tensor_str._str(*args, **kwargs)  # type: ignore[no-untyped-call]


def _format(func: Function, args: Args, kwargs: Kwargs) -> Any:
    tensor = args[0]
    if not is_gpu(device_of(tensor)) or (type(tensor) is Tensor and tensor.dim() == 0):
        return func(*args, **kwargs)
    with modestack.resumed():
        return object.__format__(*args)


def _pin_memory(func: Function, args: Args, kwargs: Kwargs) -> Any:
    tensor = args[0]
    device = device_of(tensor)
    if device is not None and is_gpu(device):
        name = wording.tensor_type(dtype_of(tensor), device)
        raise RuntimeError(f"cannot pin '{name}' only dense CPU tensors can be pinned")
    if is_pinned(tensor):
        return tensor
    result = tensor.clone()
    set_link(result, link_of(tensor))
    pin(result)
    return result


def _record_stream(func: Function, args: Args, kwargs: Kwargs) -> Any:
    if device_of(args[0]) == "cpu":
        raise NotImplementedError(wording.no_kernel("aten::record_stream", "cpu"))


def _only_on_cpu(func: Function, args: Args, kwargs: Kwargs) -> Any:
    if is_gpu(device_of(args[0])):
        raise TypeError(f"{func.__name__} is only implemented on CPU tensors")
    return func(*args, **kwargs)


def _is_shared(func: Function, args: Args, kwargs: Kwargs) -> Any:
    return (device_of(args[0]) or "").startswith("cuda") or func(*args, **kwargs)


def handlers(kind: str) -> dict[Function, Handler]:
    return {
        TensorBase.device.__get__: _device,
        TensorBase.is_cpu.__get__: _is_on("cpu"),
        TensorBase.is_cuda.__get__: _is_on("cuda"),
        TensorBase.is_mps.__get__: _is_on("mps"),
        Tensor.get_device: _get_device,
        torch.get_device: _get_device,
        torch.device: partial(_make_device, kind),
        torch._C._nn._parse_to: partial(_parse_to, kind),
        Tensor.numpy: _numpy,
        Tensor.__array__: _numpy,
        Tensor.__repr__: _repr,
        Tensor.__format__: _format,
        Tensor.is_pinned: lambda func, args, kwargs: is_pinned(args[0]),
        Tensor.pin_memory: _pin_memory,
        Tensor.record_stream: _record_stream,
        Tensor.apply_: _only_on_cpu,
        Tensor.map_: _only_on_cpu,
        Tensor.is_shared: _is_shared,
    }
