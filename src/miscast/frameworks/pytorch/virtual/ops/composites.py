"""Functions that are judged as a whole, because on the CPU their C++ takes another branch or skips a check."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from miscast.frameworks.pytorch.core.calls import Args, Kwargs, argument, tensors_in
from miscast.frameworks.pytorch.core.tags import device_of
from miscast.frameworks.pytorch.virtual.device.devices import is_gpu
from miscast.frameworks.pytorch.virtual.ops import device_overrides, wording
from miscast.frameworks.pytorch.virtual.ops.device_rules import Operand

Places = tuple[str | None, ...]
Rule = Callable[[Args, Kwargs], Places]
"""Raises, or gives the devices of the outputs. The last one stands for all that follow."""


def _device(value: Any) -> str | None:
    return device_of(value) if isinstance(value, Tensor) else None


def _first_device(args: Args, kwargs: Kwargs) -> Places:
    return (device_of(tensors_in((*args, *kwargs.values()))[0]),)


def _all_alike(message: str) -> Rule:
    """The message may name the `{first}` device, the `{other}` one, and the other's `{index}`."""

    def rule(args: Args, kwargs: Kwargs) -> Places:
        found = [device for tensor in tensors_in((*args, *kwargs.values())) if (device := device_of(tensor))]
        for index, device in enumerate(found):
            if device != found[0]:
                raise RuntimeError(message.format(first=found[0], other=device, index=index))
        return (found[0],)

    return rule


def _beside_input(position: int, name: str, message: str) -> Rule:
    """Only this argument must be with the input. Any other tensor stands for a number, such as a length or a `dim`."""
    alike = _all_alike(message)

    def rule(args: Args, kwargs: Kwargs) -> Places:
        pair = argument(args, kwargs, 0, "input"), argument(args, kwargs, position, name)
        return alike(pair, {}) if _device(pair[0]) else (None,)

    return rule


def _recurrent(args: Args, kwargs: Kwargs) -> Places:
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


def _attention(args: Args, kwargs: Kwargs) -> Places:
    values = {name: argument(args, kwargs, at, name) for at, name in enumerate(("query", "key", "value", "attn_mask"))}
    operands = [Operand(name, value, device) for name, value in values.items() if (device := _device(value))]
    return (device_overrides.attention(operands, values),)


def _packing(args: Args, kwargs: Kwargs) -> Places:
    lengths = argument(args, kwargs, 1, "lengths", "batch_sizes")
    if is_gpu(device := _device(lengths)):
        raise RuntimeError(
            "'lengths' argument should be a 1D CPU int64 tensor, "
            f"but got {lengths.dim()}D {device} {wording.scalar_type(lengths.dtype)} tensor"
        )
    return *_first_device(args, kwargs), "cpu"


def _tensor_split(args: Args, kwargs: Kwargs) -> Places:
    sections = argument(args, kwargs, 1, "tensor_indices_or_sections")
    if is_gpu(device := _device(sections)):
        raise RuntimeError(f"tensor_split expected tensor_indices_or_sections to be on cpu, but it's on {device}")
    return _first_device(args, kwargs)


_meshgrid = _all_alike("meshgrid expects all tensors to have the same device")
_quantile = _beside_input(1, "q", "quantile() q tensor must be on the same device as the input tensor")

ALWAYS: dict[str, Rule] = {
    "_pack_padded_sequence": _packing,
    "_pad_packed_sequence": _packing,
    "_shape_as_tensor": lambda args, kwargs: ("cpu",),
    "gru": _recurrent,
    "lstm": _recurrent,
    "rnn_relu": _recurrent,
    "rnn_tanh": _recurrent,
    "tensor_split": _tensor_split,
}
"""These want or give a CPU tensor, so they apply even when all operands are on one GPU."""

WHEN_MIXED: dict[str, Rule] = {
    **ALWAYS,
    "block_diag": _all_alike(
        "torch.block_diag: input tensors must all be on the same device. "
        "Input 0 is on device {first} and input {index} is on device {other}"
    ),
    "cartesian_prod": _meshgrid,
    "copy_": _first_device,
    "ctc_loss": _first_device,
    "istft": _beside_input(
        4, "window", "istft input and window must be on the same device but got self on {first} and window on {other}"
    ),
    "meshgrid": _meshgrid,
    "nanquantile": _quantile,
    "quantile": _quantile,
    "scaled_dot_product_attention": _attention,
    "stft": _beside_input(
        4, "window", "stft input and window must be on the same device but got self on {first} and window on {other}"
    ),
    "take_along_dim": _beside_input(
        1,
        "indices",
        "Expected tensor to have {first} Device, but got tensor with {other} Device "
        "(while checking arguments for torch.take_along_dim():)",
    ),
}
