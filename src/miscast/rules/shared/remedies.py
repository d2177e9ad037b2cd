"""Chooses, among the casts that an operation would accept, the one that the program meant."""

import re
from dataclasses import replace
from enum import IntEnum

from miscast.model import dtypes
from miscast.model.evidence import Evidence
from miscast.model.operands import Operand, Role
from miscast.model.origins import How
from miscast.model.verdicts import Conversion, Repair
from miscast.rules.shared.spelling import declaration_in
from miscast.source.files import code_at, tighten

_DEFAULTS = ("int32", "int64", "float32", "float64", "complex64", "complex128")
_ILL_CONDITIONED = ("solve", "lstsq", "cholesky", "inverse", "cdist")
_BRINGS_DATA = re.compile("rand|normal|empty|array|from", re.IGNORECASE)  # or what stands in for it, or room for it
_PRODUCTS = ("mm", "matmul", "mv", "dot", "einsum", "conv")

# A cast costs its operand's firmness, and these on top. Costs below 5 only break ties.
_CHOICE_TO_A_DEFAULT = 20  # float64 was asked for, and only a constant that has the default dtype is in its way
_TO_AN_ABSENT_DTYPE = 60  # a float among several operands gets a dtype that none of them has
_MAGNIFIED_ROUNDING = 150  # solvers and distances often need more digits than float32 has
_FLOAT_TO_INTEGER = 200  # whole numbers this time, but features are seldom meant to be integers
_MOST_FOR_AN_INDEX = 500  # a bad index is the culprit even if its cast loses something
_LOSSY = 1000


class Firmness(IntEnum):
    """How sure we are that an operand's dtype is the intended one."""

    UNUSUAL = 5
    ODD_PARAMETER = 8  # the odd one out in its model
    USUAL = 15
    UNUSUAL_PREDICTION = 25
    USUAL_PREDICTION = 35
    FROM_AN_ODD_PARAMETER = 40
    FROM_A_LAYER = 50
    MODEL_STATE = 60  # a float32 model's own state outranks what autocast has lowered
    COORDINATES = 70
    DESTINATION = 90
    WEIGHT = 100


def choose(evidence: Evidence) -> Repair | None:
    remedies = _assumed(evidence.operands) if evidence.remedies is None else evidence.remedies
    best = min(remedies, key=lambda remedy: _cost(remedy, evidence), default=None)
    return best and _kept_exact(best, evidence)


def _kept_exact(remedy: Repair, evidence: Evidence) -> Repair:
    """Sums of products of integers soon leave the range in which float32 holds them."""
    is_product = any(name in evidence.operation for name in _PRODUCTS) and dtypes.is_integer(remedy.result_dtype or "")
    if not is_product or any(str(each.device).startswith("mps") for each in evidence.operands):
        return remedy
    return replace(remedy, conversions=tuple(replace(each, dtype="float64") for each in remedy.conversions))


def firmness(operand: Operand) -> int:
    holder = operand.holder
    if holder is not None and holder.kind == "parameter" and holder.model_dtype not in (None, operand.dtype):
        is_result = holder.derived and operand.dtype != "float64"
        return Firmness.FROM_AN_ODD_PARAMETER if is_result else Firmness.ODD_PARAMETER
    if operand.role is Role.WEIGHT:
        return Firmness.WEIGHT
    if operand.role is Role.DESTINATION:
        return Firmness.DESTINATION
    if operand.role is Role.COORDINATES:
        return Firmness.COORDINATES if operand.dtype == "float32" else Firmness.UNUSUAL
    kept = next((step for step in operand.history if step.how not in (How.MOVED, How.BATCHED, How.LIKE)), None)
    if kept is not None and (kept.how is How.LAYER or kept.operation == "autocast"):
        return Firmness.FROM_A_LAYER
    if holder is not None and holder.gap is None and operand.dtype == "float32" == (holder.model_dtype or "float32"):
        return Firmness.MODEL_STATE
    is_usual, was_promoted = operand.dtype in ("float32", "complex64"), kept is not None and kept.how is How.PROMOTED
    if operand.requires_grad and not was_promoted:
        return Firmness.USUAL_PREDICTION if is_usual else Firmness.UNUSUAL_PREDICTION
    return (Firmness.USUAL if is_usual else Firmness.UNUSUAL) - 2 * was_promoted  # nobody chose a promoted dtype


def loss_in(operand: Operand, dtype: str) -> str | None:
    """What a cast would destroy, in words; None if nothing that matters."""
    before, values = operand.dtype, operand.values
    if "string" in (before, dtype):
        return "text and numbers cannot be cast to one another"
    if dtype not in dtypes.ORDINARY or not dtypes.has_range(before):
        return f"a plain cast from {before} to {dtype} may not keep its values"
    if dtypes.is_complex(before):
        return None if dtypes.is_complex(dtype) else "a cast would drop its imaginary part"
    if values is None:
        return None if 0 in (operand.shape or ()) else _loss_in_unknown_values(operand, dtype)
    if dtype == "bool":
        is_flags = values.whole and values.lowest >= 0 and (operand.role is Role.MASK or values.binary)
        return None if is_flags else "it holds values other than 0 and 1"
    if dtypes.is_integer(dtype) and not values.whole:
        return f"it holds fractions such as {values.fraction:.4g}, which a cast would truncate"
    lowest, highest = dtypes.value_range(dtype)
    if values.lowest < lowest or values.highest > highest:
        is_masking = operand.role is Role.MASK and values.highest <= highest
        return (
            None if is_masking else f"it holds values as large as {values.magnitude:.4g}, beyond the range of {dtype}"
        )
    if values.has_fine_steps and dtypes.is_narrower_float(dtype, before) and not values.whole:
        return f"it holds values that differ only in digits which {dtype} lacks"
    is_count = values.whole and dtypes.is_float(dtype) and not dtypes.is_narrower_float(before, dtype)
    if is_count and values.magnitude > dtypes.exact_integer_limit(dtype) and operand.role is not Role.MASK:
        return f"it holds whole numbers as large as {values.magnitude:.0f}, which {dtype} would round"
    return None


def _loss_in_unknown_values(operand: Operand, dtype: str) -> str | None:
    """Any narrowing may lose, except those that the frameworks themselves make without looking."""
    before = operand.dtype
    is_from_float, is_to_float = dtypes.is_float(before), dtypes.is_float(dtype) or dtypes.is_complex(dtype)
    if is_from_float and not is_to_float and not operand.is_whole:
        return "its values are not known to be whole numbers"
    is_mixed_precision = is_from_float and dtype in dtypes.HALF and (before == "float32" or operand.role is Role.WEIGHT)
    if dtype in _DEFAULTS or is_mixed_precision or (dtype == "bool" and operand.role is Role.MASK):
        return None
    (low, high), (lowest, highest) = dtypes.value_range(before), dtypes.value_range(dtype)
    if is_to_float and not is_from_float:
        highest = dtypes.exact_integer_limit(dtype)
    return None if lowest <= low and high <= highest else f"its values are not known to fit {dtype}"


def has_large_numbers(operand: Operand) -> bool:
    """Such as times or ids, whose last digits matter and which float32 would round."""
    return operand.values is not None and operand.values.magnitude >= dtypes.exact_integer_limit("float32")


def holds_flags(operand: Operand) -> bool:
    """Zeros alone do not count: they are also a bias that changes nothing."""
    return operand.values is not None and operand.values.binary and operand.values.highest == 1


def accepted_for(operand: Operand, evidence: Evidence) -> set[str]:
    """The dtypes with which the operation took this operand."""
    conversions = (each for remedy in evidence.remedies or () for each in remedy.conversions)
    return {each.dtype for each in conversions if each.dtype and evidence.operands[each.operand] is operand}


def _cost(remedy: Repair, evidence: Evidence) -> float:
    pairs = [(evidence.operands[each.operand], each.dtype or "") for each in remedy.conversions]
    return max(_cost_of(operand, dtype, evidence) for operand, dtype in pairs) + len(pairs) / 10


def _cost_of(operand: Operand, dtype: str, evidence: Evidence) -> float:
    cost: float = firmness(operand) + _LOSSY * (loss_in(operand, dtype) is not None)
    is_float, to_float = dtypes.is_float(operand.dtype), dtypes.is_float(dtype) or dtypes.is_complex(dtype)
    if operand.role is Role.INDEX:
        is_mask = dtype == "bool" and evidence.operation.rstrip("_").endswith("item") and operand.dtype != "int64"
        return cost - 1 if is_mask and cost < _LOSSY else min(cost, _MOST_FOR_AN_INDEX) + (dtype != "int64") * 2
    if operand.role is Role.MASK:
        # Here a one means "attend". In PyTorch's layers it means the opposite, which a program may not know.
        says_what_to_keep = evidence.is_direct and evidence.operation == "scaled_dot_product_attention"
        is_a_bias = is_float and not (says_what_to_keep and holds_flags(operand))
        return cost + ((dtype == "bool") == is_a_bias) + 2 * dtypes.is_integer(dtype)
    if is_float and not to_float:
        cost += _FLOAT_TO_INTEGER
    if operand.dtype == "float64" and any(name in evidence.operation for name in _ILL_CONDITIONED):
        cost += _MAGNIFIED_ROUNDING
    if operand.dtype == "float64" and not _was_widened_for_nothing(operand, dtype) and _is_declared(operand):
        partners = [other for other in evidence.operands if other.dtype == dtype == "float32"]
        partners = [other for other in partners if other.history[-1:] != operand.history[-1:]]  # not its own source
        cost += _CHOICE_TO_A_DEFAULT * (bool(partners) and all(map(_is_a_default_constant, partners)))
    if operand.role is Role.COORDINATES and dtype in dtypes.HALF:
        cost += _LOSSY
    if any(other.dtype == dtype for other in evidence.operands):
        return cost
    is_one_of_several_floats = len(evidence.operands) > 1 and is_float
    return cost + {"float32": 1, "bool": 2}.get(dtype, 3) + _TO_AN_ABSENT_DTYPE * is_one_of_several_floats


def _was_widened_for_nothing(operand: Operand, dtype: str) -> bool:
    """Data is widened so that what follows keeps more digits. Zeros and ones have none to keep."""
    is_flags = operand.values is not None and operand.values.binary
    return is_flags and any(step.dtype == dtype for step in operand.history)


def _is_declared(operand: Operand) -> bool:
    """Whether the source names the dtype where the operand got it."""
    steps = (step for step in operand.history if step.stack and step.dtype == operand.dtype)
    return any((code := code_at(tighten(step.stack[0]))) and declaration_in(code) for step in steps)


def _is_a_default_constant(operand: Operand) -> bool:
    """Such as a filter's kernel, which is made from numbers and with no thought of the data's precision."""
    if operand.requires_grad or not operand.history:
        return False
    first = operand.history[-1]
    is_constant = first.how in (How.MADE, How.CONVERTED) and not _BRINGS_DATA.search(first.operation)
    return is_constant and not _is_declared(operand)


def _assumed(operands: tuple[Operand, ...]) -> list[Repair]:
    """What operations usually demand, for when this one could not be tried."""
    proper = {Role.INDEX: "int64", Role.MASK: "bool"}
    keys = [
        Conversion(at, proper[each.role])
        for at, each in enumerate(operands)
        if proper.get(each.role, each.dtype) != each.dtype
    ]
    numbers = {at: each.dtype for at, each in enumerate(operands) if each.role not in proper}
    kinds = list(dict.fromkeys(numbers.values()))
    if len(kinds) > 1:
        return [Repair(tuple(Conversion(at, kind) for at, dtype in numbers.items() if dtype != kind)) for kind in kinds]
    if keys:
        return [Repair(tuple(keys))]
    is_unusual = bool(kinds) and kinds[0] not in ("float32", "float64")
    return [Repair(tuple(Conversion(at, "float32") for at in numbers))] if is_unusual else []
