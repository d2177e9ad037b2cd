"""The ATen operators whose CUDA kernels check devices in their own way. `OpSpec.devices` names these rules.

Each takes the operands and all arguments by name. It raises, or gives the result's device.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from miscast.frameworks.pytorch.virtual.ops import wording
from miscast.frameworks.pytorch.virtual.ops.device_rules import Operand, check_arguments, common_device, iterate


def _named(operands: Sequence[Operand], name: str) -> Operand | None:
    return next((operand for operand in operands if operand.name == name), None)


def any_mix(operands: Sequence[Operand], arguments: dict[str, Any]) -> str | None:
    target = _named(operands, "self")
    return target.device if target else None


def no_scalars(operands: Sequence[Operand], arguments: dict[str, Any]) -> str:
    return iterate(operands, scalars=0)


def any_scalars(operands: Sequence[Operand], arguments: dict[str, Any]) -> str:
    return iterate(operands, scalars=len(operands))


def result_with_self(operands: Sequence[Operand], arguments: dict[str, Any]) -> str:
    """The result is allocated beside `self`, which therefore cannot be a CPU scalar."""
    if "out" not in arguments:
        operands = [replace(operand, is_output=operand.name == "self") for operand in operands]
    return iterate(operands, scalars=1)


def scalar_weight(operands: Sequence[Operand], arguments: dict[str, Any]) -> str:
    return iterate([each for each in operands if not (each.name == "weight" and each.is_cpu_scalar)], scalars=0)


def addcmul(operands: Sequence[Operand], arguments: dict[str, Any]) -> str | None:
    device = iterate(operands, scalars=1)
    advice = " However, CPU Scalar support for tensor2 is supported, please swap your tensor1 and tensor2 terms."
    for name, ending in (("self", ""), ("tensor1", advice)):
        if (operand := _named(operands, name)) and operand.is_cpu_scalar:
            raise RuntimeError(
                f"CPU Scalar support for {name} argument is not supported when calling addcmul on CUDA tensors.{ending}"
            )
    return device


def where(operands: Sequence[Operand], arguments: dict[str, Any]) -> str:
    """Its 0-dim operands are fetched to the first input's GPU, from any device."""
    device = common_device([operand for operand in operands if not operand.is_output])
    return iterate(
        [replace(each, device=device) if each.is_scalar and not each.is_output else each for each in operands],
        scalars=0,
    )


def index(operands: Sequence[Operand], arguments: dict[str, Any]) -> str | None:
    target = _named(operands, "self")
    if target and any(operand.device not in ("cpu", target.device) for operand in operands):
        raise RuntimeError(wording.wrong_indices(target.device))
    return target.device if target else None


def index_put(operands: Sequence[Operand], arguments: dict[str, Any]) -> str | None:
    target, value = _named(operands, "self"), _named(operands, "values")
    if not target or not value or value.device == target.device or value.is_scalar:
        return target.device if target else None
    indices = [each for each in arguments["indices"] if each is not None]
    is_one_mask = len(indices) == 1 and indices[0].dtype in (torch.bool, torch.uint8)
    if arguments.get("accumulate"):
        if target.device != "cpu":
            raise RuntimeError(f"expected device {target.device} but got device {value.device} for value tensor")
    elif is_one_mask and value.device == "cpu" and value.tensor.numel() == 1:
        mask = _named(operands, "indices")
        if mask is None or mask.device == target.device:
            return target.device
    return iterate([target, value], scalars=0)


def masked_fill(operands: Sequence[Operand], arguments: dict[str, Any]) -> str | None:
    target, mask, value = (_named(operands, name) for name in ("self", "mask", "value"))
    if target and mask and mask.device != target.device:
        raise RuntimeError(
            "expected self and mask to be on the same device, "
            f"but got mask on {mask.device} and self on {target.device}"
        )
    if target and value and target.device == "cpu" != value.device:
        raise RuntimeError("masked_fill_: Expected inputs to be on same device")
    return target.device if target else None


def index_fill(operands: Sequence[Operand], arguments: dict[str, Any]) -> str:
    return iterate([operand for operand in operands if operand.name != "value"], scalars=0)


def convolution(operands: Sequence[Operand], arguments: dict[str, Any]) -> str:
    data = _named(operands, "input")
    if data and not data.tensor.numel():  # an empty batch takes one element of each parameter, as a scalar
        return iterate([each for each in operands if each is data or each.device != "cpu"], scalars=0)
    for other in operands:
        if data and wording.type_of(other.device) != wording.type_of(data.device):
            got, wanted = (wording.tensor_type(each.tensor.dtype, each.device) for each in (data, other))
            hint = " or input should be a MKLDNN tensor and weight is a dense tensor" if data.device == "cpu" else ""
            raise RuntimeError(f"Input type ({got}) and {other.name} type ({wanted}) should be the same{hint}")
    return check_arguments(operands, "_cudnn_convolution")


def attention(operands: Sequence[Operand], arguments: dict[str, Any]) -> str:
    query, key, value = (_named(operands, name) for name in ("query", "key", "value"))
    if query and key and value and not query.device == key.device == value.device:
        raise RuntimeError(
            f"Expected query, key, and value to have the same device type, but got query.device: {query.device} "
            f"key.device: {key.device} and value.device: {value.device} instead."
        )
    renamed = [
        Operand(each.name.replace("attn_mask", "attn_bias"), each.tensor, each.device)
        for each in operands
        if not each.is_cpu_scalar  # the plain backend adds the mask, and so admits one
    ]
    return check_arguments(renamed, "__scaled_dot_product_efficient_attention")


def searchsorted(operands: Sequence[Operand], arguments: dict[str, Any]) -> str:
    device, sorter = check_arguments(operands, "Tensor_searchsorted"), _named(operands, "sorter")
    if sorter and sorter.device != device:
        raise RuntimeError(
            "torch.searchsorted(): sorter and boundary tensors should have same device type, "
            f"but got sorter tensor device type {sorter.device} and input value tensor device type {device}"
        )
    return device


def fused_optimizer(operands: Sequence[Operand], arguments: dict[str, Any], wrapper: str) -> str:
    return check_arguments([operand for operand in operands if operand.name != "lr"], wrapper)
