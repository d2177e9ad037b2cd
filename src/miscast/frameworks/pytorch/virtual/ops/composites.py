"""Functions that are judged as a whole, because on the CPU their C++ takes another branch or skips a check.

`OpSpec.whole` names these rules. Each raises, or gives the devices of the outputs.
"""

from typing import Any

from torch import Tensor

from miscast.frameworks.pytorch.core.calls import Args, Kwargs, argument, tensors_in
from miscast.frameworks.pytorch.core.tags import device_of
from miscast.frameworks.pytorch.virtual.device.devices import is_gpu
from miscast.frameworks.pytorch.virtual.ops import device_overrides, wording
from miscast.frameworks.pytorch.virtual.ops.device_rules import Operand

Places = tuple[str | None, ...]
"""The last one stands for all that follow."""


def _device(value: Any) -> str | None:
    return device_of(value) if isinstance(value, Tensor) else None


def first_device(args: Args, kwargs: Kwargs) -> Places:
    return (device_of(tensors_in((*args, *kwargs.values()))[0]),)


def on_the_cpu(args: Args, kwargs: Kwargs) -> Places:
    return ("cpu",)


def all_alike(args: Args, kwargs: Kwargs, message: str) -> Places:
    """The message may name the `{first}` device, the `{other}` one, and the other's `{index}`."""
    found = [device for tensor in tensors_in((*args, *kwargs.values())) if (device := device_of(tensor))]
    for index, device in enumerate(found):
        if device != found[0]:
            raise RuntimeError(message.format(first=found[0], other=device, index=index))
    return (found[0],)


def beside_input(args: Args, kwargs: Kwargs, position: int, name: str, message: str) -> Places:
    """Only this argument must be with the input. Any other tensor stands for a number, such as a length or a `dim`."""
    pair = argument(args, kwargs, 0, "input"), argument(args, kwargs, position, name)
    return all_alike(pair, {}, message) if _device(pair[0]) else (None,)


def recurrent(args: Args, kwargs: Kwargs) -> Places:
    is_packed = len(args) > 3 and isinstance(args[3], list | tuple)
    if is_packed and is_gpu(_device(args[1])):
        raise RuntimeError(f"batch_sizes tensor should be on CPU, but got {_device(args[1])}")
    data = _device(argument(args, kwargs, 0, "input", "data"))
    hidden = argument(args, kwargs, 1 + is_packed, "hx")
    params = argument(args, kwargs, 2 + is_packed, "params")
    for role, tensors in (("parameter", params), ("hidden", hidden)):
        for tensor in tensors_in((tensors,)):
            if data and (device := device_of(tensor)) not in (data, None):
                raise RuntimeError(
                    f"Input and {role} tensors are not at the same device, "
                    f"found input tensor at {data} and {role} tensor at {device}"
                )
    return (data,)


def attention(args: Args, kwargs: Kwargs) -> Places:
    values = {name: argument(args, kwargs, at, name) for at, name in enumerate(("query", "key", "value", "attn_mask"))}
    operands = [Operand(name, value, device) for name, value in values.items() if (device := _device(value))]
    return (device_overrides.attention(operands, values),)


def packing(args: Args, kwargs: Kwargs) -> Places:
    lengths = argument(args, kwargs, 1, "lengths", "batch_sizes")
    if is_gpu(device := _device(lengths)):
        raise RuntimeError(
            "'lengths' argument should be a 1D CPU int64 tensor, "
            f"but got {lengths.dim()}D {device} {wording.scalar_type(lengths.dtype)} tensor"
        )
    return *first_device(args, kwargs), "cpu"


def tensor_split(args: Args, kwargs: Kwargs) -> Places:
    sections = argument(args, kwargs, 1, "tensor_indices_or_sections")
    if is_gpu(device := _device(sections)):
        raise RuntimeError(f"tensor_split expected tensor_indices_or_sections to be on cpu, but it's on {device}")
    return first_device(args, kwargs)
