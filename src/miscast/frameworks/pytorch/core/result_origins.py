"""Which origin the result of an operation gets."""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import Parameter

from miscast.frameworks.common.lineage import Link, link
from miscast.frameworks.pytorch.core.op_specs import spec_of
from miscast.frameworks.pytorch.core.tags import PLAIN_TYPES, dtype_of, link_of
from miscast.model.origins import How
from miscast.source.sites import here, here_with_callers

Tracer = Callable[[torch.dtype, list[Tensor], str | None], Link | None]
"""Gives the link of a new tensor from its dtype, the operands that it was computed from, and its device."""

_OUR_FRAMES = 3  # the tracer, the handler and the mode lie between us and the program
_any_autocast_but_mps = torch._C._is_any_autocast_enabled


def autocast_is_on(device: str | None) -> bool:
    return _any_autocast_but_mps() or (device in ("mps:0", "mps") and torch.is_autocast_enabled("mps"))


@cache
def tracer(name: str, is_virtual: bool) -> Tracer:
    spec = spec_of(name)
    return partial(_derived, spec.origin, name) if spec.origin else partial(_computed, name, spec.promotes, is_virtual)


def _derived(how: How, name: str, dtype: torch.dtype, operands: list[Tensor], device: str | None) -> Link:
    return link(how, name, here_with_callers(skip=_OUR_FRAMES), dtype, device, link_of(operands[0]))


def _computed(
    name: str, promotes: bool, is_virtual: bool, dtype: torch.dtype, operands: list[Tensor], device: str | None
) -> Link | None:
    lead, others = None, 0
    for operand in operands:
        cls = type(operand)
        if (operand.dtype if cls in PLAIN_TYPES else dtype_of(operand)) is not dtype:
            others += 1
        elif cls is Parameter:
            return link(How.LAYER, name, here(_OUR_FRAMES), dtype, device, link_of(operand))
        elif lead is None:
            lead = operand
    if lead is None:
        return _new_dtype(name, dtype, operands, device)
    chain = link_of(lead)
    if promotes and others > (name == "where" and dtype is not torch.bool):  # the condition takes no part
        return link(How.PROMOTED, name, here(_OUR_FRAMES), dtype, device, chain)
    if chain is not None and chain.device == device:
        return chain
    for operand in operands:  # the lead was a CPU scalar, or its history is unknown
        other = link_of(operand)
        if other is not None and other.device == device and dtype_of(operand) is dtype:
            return other
    if chain is None:  # this line did not choose the dtype, so it is no origin; only a virtual device must be kept
        return link(How.COMPUTED, name, None, dtype, device) if is_virtual and device else None
    return link(How.COMPUTED, name, here(_OUR_FRAMES), dtype, device, chain)


def _new_dtype(name: str, dtype: torch.dtype, operands: list[Tensor], device: str | None) -> Link:
    if dtype.is_floating_point and autocast_is_on(device):
        for operand in operands:
            if dtype_of(operand).is_floating_point:
                return link(How.CAST, "autocast", here(_OUR_FRAMES), dtype, device, link_of(operand))
    return link(How.COMPUTED, name, here(_OUR_FRAMES), dtype, device, link_of(operands[0]))
