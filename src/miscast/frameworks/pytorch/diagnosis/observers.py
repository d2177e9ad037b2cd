"""Attaches the checks for faults that raise nothing to the few functions that can commit them."""

from typing import Any

from torch import Tensor

from miscast.frameworks.common import active
from miscast.frameworks.pytorch.core.calls import Args, Function, Handler, Kwargs, name_of
from miscast.frameworks.pytorch.diagnosis import conversion_checks, losses, value_checks
from miscast.model.methods import CONVERSIONS

_ARITHMETIC = [
    spelling
    for name in ("add", "sub", "mul", "pow")
    for spelling in (name, f"{name}_", f"__{name}__", f"__i{name}__", f"__r{name}__")
] + ["square", "subtract", "multiply"]

_AFTER = {
    **dict.fromkeys(CONVERSIONS, conversion_checks.after_conversion),
    **dict.fromkeys(("__setitem__", "copy_", "fill_", "masked_fill", "masked_fill_"), value_checks.after_write),
    **dict.fromkeys(("full_like", "new_full", "new_tensor"), value_checks.after_write),
    **dict.fromkeys(("__invert__", "bitwise_not"), value_checks.after_inversion),
    "arange": value_checks.after_range,
    "tensor": conversion_checks.after_copy,
}


def observed(func: Function, handler: Handler) -> Handler:
    name = name_of(func)
    if not active.host.settings.track or getattr(func, "__name__", None) != name:
        return handler
    if name in _ARITHMETIC:
        return _checking_small_integers(handler, name)
    if name in losses.MIXING_LOSSES:
        return losses.watching(handler)
    check = _AFTER.get(name)
    if check is None:
        return handler

    def observe(func: Function, args: Args, kwargs: Kwargs) -> Any:
        result = handler(func, args, kwargs)
        if (args and result is not args[0]) or check is value_checks.after_write:
            check(name, args, kwargs, result)
        return result

    return observe


def _checking_small_integers(handler: Handler, name: str) -> Handler:
    small = value_checks.SMALL_INTEGERS

    def observe(func: Function, args: Args, kwargs: Kwargs) -> Any:
        if args and type(args[0]) is Tensor and args[0].dtype in small:
            value_checks.before_arithmetic(name, args, kwargs)
        return handler(func, args, kwargs)

    return observe
