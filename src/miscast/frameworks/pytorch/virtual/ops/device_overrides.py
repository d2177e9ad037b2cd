"""The ATen operators whose CUDA kernels check devices in their own way."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from miscast.frameworks.pytorch.virtual.ops import wording
from miscast.frameworks.pytorch.virtual.ops.device_rules import Operand, check_arguments, common_device, iterate

Rule = Callable[[Sequence[Operand], dict[str, Any]], str | None]
"""Takes the operands and all arguments by name. Raises, or gives the result's device."""


def _named(operands: Sequence[Operand], name: str) -> Operand | None:
    return next((operand for operand in operands if operand.name == name), None)


def _any_mix(operands: Sequence[Operand], arguments: dict[str, Any]) -> str | None:
    target = _named(operands, "self")
    return target.device if target else None


def _no_scalars(operands: Sequence[Operand], arguments: dict[str, Any]) -> str:
    return iterate(operands, scalars=0)


def _any_scalars(operands: Sequence[Operand], arguments: dict[str, Any]) -> str:
    return iterate(operands, scalars=len(operands))


def _result_with_self(operands: Sequence[Operand], arguments: dict[str, Any]) -> str:
    """The result is allocated beside `self`, which therefore cannot be a CPU scalar."""
    if "out" not in arguments:
        operands = [replace(operand, is_output=operand.name == "self") for operand in operands]
    return iterate(operands, scalars=1)


def _scalar_only_as(name: str) -> Rule:
    def rule(operands: Sequence[Operand], arguments: dict[str, Any]) -> str:
        return iterate([each for each in operands if not (each.name == name and each.is_cpu_scalar)], scalars=0)

    return rule


def _addcmul(operands: Sequence[Operand], arguments: dict[str, Any]) -> str | None:
    device = iterate(operands, scalars=1)
    advice = " However, CPU Scalar support for tensor2 is supported, please swap your tensor1 and tensor2 terms."
    for name, ending in (("self", ""), ("tensor1", advice)):
        if (operand := _named(operands, name)) and operand.is_cpu_scalar:
            raise RuntimeError(
                f"CPU Scalar support for {name} argument is not supported when calling addcmul on CUDA tensors.{ending}"
            )
    return device


def _where(operands: Sequence[Operand], arguments: dict[str, Any]) -> str:
    """Its 0-dim operands are fetched to the first input's GPU, from any device."""
    device = common_device([operand for operand in operands if not operand.is_output])
    return iterate(
        [replace(each, device=device) if each.is_scalar and not each.is_output else each for each in operands],
        scalars=0,
    )


def _index(operands: Sequence[Operand], arguments: dict[str, Any]) -> str | None:
    target = _named(operands, "self")
    if target and any(operand.device not in ("cpu", target.device) for operand in operands):
        raise RuntimeError(wording.wrong_indices(target.device))
    return target.device if target else None


def _index_put(operands: Sequence[Operand], arguments: dict[str, Any]) -> str | None:
    target, value = _named(operands, "self"), _named(operands, "values")
    if not target or not value or value.device == target.device or value.is_scalar:
        return target.device if target else None
    indices = [index for index in arguments["indices"] if index is not None]
    is_one_mask = len(indices) == 1 and indices[0].dtype in (torch.bool, torch.uint8)
    if arguments.get("accumulate"):
        if target.device != "cpu":
            raise RuntimeError(f"expected device {target.device} but got device {value.device} for value tensor")
    elif is_one_mask and value.device == "cpu" and value.tensor.numel() == 1:
        mask = _named(operands, "indices")
        if mask is None or mask.device == target.device:
            return target.device
    return iterate([target, value], scalars=0)


def _masked_fill(operands: Sequence[Operand], arguments: dict[str, Any]) -> str | None:
    target, mask, value = (_named(operands, name) for name in ("self", "mask", "value"))
    if target and mask and mask.device != target.device:
        raise RuntimeError(
            "expected self and mask to be on the same device, "
            f"but got mask on {mask.device} and self on {target.device}"
        )
    if target and value and target.device == "cpu" != value.device:
        raise RuntimeError("masked_fill_: Expected inputs to be on same device")
    return target.device if target else None


def _index_fill(operands: Sequence[Operand], arguments: dict[str, Any]) -> str:
    return iterate([operand for operand in operands if operand.name != "value"], scalars=0)


def _convolution(operands: Sequence[Operand], arguments: dict[str, Any]) -> str:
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


def _searchsorted(operands: Sequence[Operand], arguments: dict[str, Any]) -> str:
    device, sorter = check_arguments(operands, "Tensor_searchsorted"), _named(operands, "sorter")
    if sorter and sorter.device != device:
        raise RuntimeError(
            "torch.searchsorted(): sorter and boundary tensors should have same device type, "
            f"but got sorter tensor device type {sorter.device} and input value tensor device type {device}"
        )
    return device


def _fused_optimizer(name: str) -> Rule:
    def rule(operands: Sequence[Operand], arguments: dict[str, Any]) -> str:
        return check_arguments([operand for operand in operands if operand.name != "lr"], f"__fused_{name}_")

    return rule


RULES: dict[str, Rule] = {
    "addcmul": _addcmul,
    "bernoulli": _any_mix,
    "binary_cross_entropy": _scalar_only_as("weight"),
    "convolution": _convolution,
    "copy": _any_mix,
    "fill": _any_mix,
    "fused_adagrad": _fused_optimizer("adagrad"),
    "fused_adam": _fused_optimizer("adam"),
    "fused_adamw": _fused_optimizer("adamw"),
    "fused_sgd": _fused_optimizer("sgd"),
    "index": _index,
    "index_fill": _index_fill,
    "index_put": _index_put,
    "index_put_impl": _index_put,
    "is_set_to": _any_mix,
    "ldexp": _any_scalars,
    "lerp": _scalar_only_as("weight"),
    "logical_and": _result_with_self,
    "logical_or": _result_with_self,
    "logical_xor": _result_with_self,
    "masked_fill": _masked_fill,
    "mse_loss": _no_scalars,
    "resize_as": _any_mix,
    "scaled_dot_product_flash_attention_for_cpu": attention,
    "searchsorted": _searchsorted,
    "smooth_l1_loss": _no_scalars,
    "soft_margin_loss": _result_with_self,
    "unsafe_index": _index,
    "unsafe_index_put": _index_put,
    "where": _where,
}
"""By the operator's name without its outer underscores, so that a rule serves the in-place form too."""
