"""Operators and assignments, whose dtypes TensorFlow compares in Python before any operation runs."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import execute
from tensorflow.python.framework import ops
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from miscast.frameworks.common import arrays, guard, wordings
from miscast.frameworks.common.patches import Function, Patches
from miscast.frameworks.tensorflow import failures, schemas
from miscast.frameworks.tensorflow.gather import gather
from miscast.frameworks.tensorflow.schemas import Slot
from miscast.model.evidence import ONLY_ONCE, Evidence
from miscast.model.facts import DtypeFault, Truncated
from miscast.source.frames import Frame

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")


def install(patches: Patches) -> None:
    patches.wrap(execute, "args_to_matching_eager", _match)
    for owner in (tf.Tensor, tf.Variable):
        for name in (f"__{side}{verb}__" for verb in _ARITHMETIC for side in ("", "r")):
            patches.wrap(owner, name, partial(_operator, name))
    for name in ("assign", "assign_add", "assign_sub"):
        patches.wrap(ResourceVariable, name, partial(_assign, name))


def _match(convert: Function, values: Sequence[Any], context: Any, allowed: Any, *args: Any, **kwargs: Any) -> Any:
    """The operands of an eager operation that is given an array."""
    try:
        return convert(values, context, allowed, *args, **kwargs)
    except (TypeError, ValueError) as error:
        mended = _mended(error, "", [Slot("input", value, item=at) for at, value in enumerate(values)])
        if mended is None:
            raise
    return convert(mended, context, allowed, *args, **kwargs)


def _operator(name: str, apply: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Operators compare dtypes in Python, and some never reach an operation."""
    if kwargs or len(args) != 2:  # called as a method, with its operands or the operation named
        return apply(*args, **kwargs)
    left, right = args
    try:
        result = apply(left, right)
    except (TypeError, ValueError) as error:
        # TensorFlow tries the reflected operator after a failure, and drops its error for the first one.
        if sys._getframe(2).f_code.co_name == "binary_op_wrapper":
            raise
        mended = _mended(error, name, [Slot("left operand", left, item=0), Slot("right operand", right, item=1)])
        if mended is None:
            raise
        return getattr(mended[0], name)(mended[1])
    if type(right) is np.ndarray and right.dtype.kind == "f" and left.dtype.is_integer:
        _check_truncation(name, left, right)
    return result


def _assign(name: str, apply: Function, variable: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return apply(variable, *args, **kwargs)
    except (TypeError, ValueError) as error:
        slots = [Slot("variable", variable, item=0), *(Slot("value", value, item=1) for value in args[:1])]
        mended = _mended(error, name, slots, keeps_first=True)
        if mended is None:
            raise
    return apply(*mended, *args[1:], **kwargs)


def _mended(error: Exception, name: str, slots: list[Slot], keeps_first: bool = False) -> list[Any] | None:
    """The values of slots that have to share a dtype, once they do."""
    if guard.state.busy or failures.was_submitted(error) or any(schemas.dtype_of(s.value) is None for s in slots):
        return None
    if isinstance(error, ValueError) and not wordings.is_of_dtypes(error):
        return None  # an array of another dtype is converted, and may then be refused for its shape
    values, found = [slot.value for slot in slots], schemas.disagreement(slots)
    if found is None:
        return None
    counted, remedies = found

    def build(frames: list[Frame]) -> Evidence:
        evidence = gather(DtypeFault(), name or "the operation", counted, frames, remedies, args=values)
        return _of_an_assignment(evidence, counted) if keeps_first else evidence

    repair = failures.submit(error, build, counted)
    for slot, value in failures.conversions(repair, counted) if repair else ():
        values[slot.item or 0] = value
    return values if repair else None


def _of_an_assignment(evidence: Evidence, slots: list[Slot]) -> Evidence:
    """A variable cannot take another dtype while the program runs, though a fix may give it one."""
    held, given = evidence.operands
    can_hold = slots[0].value.dtype.is_floating or not given.dtype.startswith(("float", "bfloat"))
    remedies = schemas.remedies_towards(slots, [held.dtype if can_hold else given.dtype])
    return replace(evidence, remedies=remedies, no_retry=None if can_hold else ONLY_ONCE)


def _check_truncation(name: str, tensor: Any, array: Any) -> None:
    """An array is converted to the dtype of the tensor that it meets, whatever that does to it."""
    with guard.investigating():
        is_promoted = ops.is_numpy_style_type_promotion() or ops.is_auto_dtype_conversion_enabled()
        damage = None if is_promoted else arrays.damage_from(array, tensor.dtype.name)
        if damage is not None:
            slots = [Slot("tensor", tensor), Slot("array", array)]
            failures.warn(partial(gather, Truncated(damage.before[0]), name, slots, args=(tensor, array)))
