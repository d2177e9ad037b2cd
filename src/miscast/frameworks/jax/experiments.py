"""Finds the casts that a failed call would accept, by tracing it again. Nothing is computed."""

import warnings
from typing import Any

import jax
import numpy

from miscast.frameworks.common.trial_casts import Casts, conversions_of, worth_trying
from miscast.frameworks.jax import facts
from miscast.frameworks.jax.calls import Call, Slot
from miscast.frameworks.jax.internals import core
from miscast.model import dtypes
from miscast.model.operands import Operand, Role
from miscast.model.verdicts import Repair


def accepted_casts(call: Call, slots: list[Slot], operands: tuple[Operand, ...]) -> tuple[Repair, ...]:
    lowers = _accepts(call, slots, {}, lowers=False)  # a missing kernel shows only when the call is compiled
    kinds = {operand.dtype for operand in operands}
    # A complex or an integer result, or several, cannot be cast back.
    is_restored = lowers and len(kinds) == 1 and kinds <= dtypes.HALF and _gives_one_half_array(call, slots)
    restored = next(iter(kinds)) if is_restored else None
    cures: list[Repair] = []
    for casts in worth_trying([(each.dtype, each.role) for each in operands], facts.canonical(int), cures):
        if _accepts(call, slots, casts, lowers):
            cures.append(Repair(conversions_of(casts), restored))
    return tuple(cures)


def _accepts(call: Call, slots: list[Slot], casts: Casts, lowers: bool) -> bool:
    try:
        _trace(call, slots, casts, lowers)
    except jax.errors.ConcretizationTypeError:
        return bool(casts)  # it got past the dtypes, to where it needs the values
    except Exception:
        return False
    return True


def _gives_one_half_array(call: Call, slots: list[Slot]) -> bool:
    return str(getattr(_trace(call, slots, {}, lowers=False), "dtype", "")) in dtypes.HALF


def _trace(call: Call, slots: list[Slot], casts: Casts, lowers: bool) -> Any:
    """NumPy arrays and numbers stay as they are, because JAX may need their values."""
    traced: dict[int, Any] = {}
    fixed: dict[int, Any] = {}
    for at, slot in enumerate(slots):
        if slot.role is Role.INDEX and casts.get(at) == "bool" and not isinstance(slot.value, jax.core.Tracer):
            fixed[slot.position] = numpy.asarray(slot.value) != 0  # a mask's values decide the result's shape
        elif isinstance(slot.value, jax.Array) and (
            at in casts or slot.value.dtype != bool or slot.role is not Role.INDEX
        ):
            dtype = casts.get(at, slot.value.dtype)
            is_weak = at not in casts and core.typeof(slot.value).weak_type
            traced[slot.position] = core.ShapeDtypeStruct(slot.value.shape, dtype, weak_type=is_weak)
        elif at in casts:
            fixed[slot.position] = jax.numpy.dtype(casts[at]).type(slot.value)

    def attempt(arrays: dict[int, Any]) -> Any:
        result = call.with_leaves(fixed | arrays).run()
        result = result if call.underlying is None else result[0]  # beside it is what `jit` caches
        return result if facts.is_array(result) else jax.tree.leaves(result)[:1]

    with warnings.catch_warnings(action="ignore"), core.eval_context():
        return jax.jit(attempt).lower(traced) if lowers else jax.eval_shape(attempt, traced)
