"""How CUDA checks the devices of one overload, from the operator table and the dispatcher."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from miscast.frameworks.pytorch.core.dispatch import Keys, has_kernel
from miscast.frameworks.pytorch.core.op_specs import OpSpec, bound, spec_of
from miscast.frameworks.pytorch.virtual.ops import device_overrides, device_rules
from miscast.frameworks.pytorch.virtual.ops.device_rules import Operand

IMPLICIT = Keys.CompositeImplicitAutograd
_COMPOSITE_KEYS = (Keys.CompositeExplicitAutogradNonFunctional, Keys.CompositeExplicitAutograd, IMPLICIT)


class Overload:
    def __init__(self, func: Any) -> None:
        is_aten = func.namespace == "aten"  # an extension's operator may share a name with one
        spec = spec_of(func._opname) if is_aten else OpSpec(func._opname)
        self.parameters = func._schema.arguments
        self.override = spec.devices and bound(spec.devices, device_overrides)
        self.check = spec.check.get(func.name().removeprefix("aten::"))
        if self.check is None and is_aten and _is_only_composite(func):
            self.check = "composite"
        self.composite_key = _composite_key(func) if self.check == "composite" else None
        self.wrapper = _wrapper(func, is_structured=self.check == "structured")

    def judge(self, operands: Sequence[Operand], arguments: dict[str, Any]) -> str | None:
        """Raise PyTorch's error, or give the result's device."""
        if self.override:
            device: str | None = self.override(operands, arguments)
            return device
        match self.check:
            case "arguments" | "structured":
                return device_rules.check_arguments(operands, self.wrapper)
            case "iterator":
                inputs = sum(isinstance(each.type, torch.TensorType) for each in self.parameters if not each.kwarg_only)
                return device_rules.iterate(operands, scalars=1 if inputs == 2 else 0)
            case "out":
                return device_rules.check_out(operands)
            case "own" | "composite":  # a composite gets here with a sparse operand, whose kernel we cannot look into
                return device_rules.iterate(operands, scalars=len(operands))
        return device_rules.common_device(operands)  # we cannot know its checks


overload_of = cache(Overload)


def for_each_index(spec: OpSpec) -> Overload:
    """What a `_foreach_` operator runs."""
    name, dot, overload = (spec.each or "add.Tensor").partition(".")
    return overload_of(aten_operator(f"{name}{'_' * spec.in_place}{dot}{overload}"))


def aten_operator(qualified: str) -> Any:
    name, _, overload = qualified.partition(".")
    return getattr(getattr(torch.ops.aten, name), overload or "default")


def _composite_key(func: Any) -> Any:
    return next((key for key in _COMPOSITE_KEYS if has_kernel(func, key)), None)


def _is_only_composite(func: Any) -> bool:
    """One with a kernel for the CPU may have its own for CUDA. One that torchgen derived is not in the table."""
    return bool(_composite_key(func)) and not has_kernel(func, Keys.CPU) and torch.Tag.generated not in func.tags


def _wrapper(func: Any, is_structured: bool) -> str:
    """The generated function that CUDA's message names."""
    name, overload = func._opname, func._schema.overload_name
    if not is_structured:
        return f"{overload}_{name}"
    is_out = any(parameter.is_out for parameter in func._schema.arguments)
    return "_".join(filter(None, (name, "out" if is_out else "", overload)))
