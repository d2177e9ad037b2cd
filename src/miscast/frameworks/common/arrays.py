"""Plain facts about the values in a NumPy array, and about what a conversion would do to them."""

from dataclasses import replace
from typing import Any

import numpy as np

from miscast.frameworks.common import fine_steps
from miscast.model import dtypes
from miscast.model.operands import Damage, Values

PIECE = 1 << 18  # so that reading a large array takes no memory to speak of


def is_array(value: object) -> bool:
    return isinstance(value, (np.ndarray, np.generic))


def summarise(array: Any) -> Values | None:
    """None where there are no finite real numbers to read."""
    whole = np.asarray(array)
    flat = whole.reshape(-1) if whole.flags.c_contiguous else whole.flat
    found = Values.of_all(_of_a_piece(flat[start : start + PIECE]) for start in range(0, whole.size, PIECE))
    return found and replace(found, has_fine_steps=whole.dtype == np.float64 and _would_blur(whole))


def _would_blur(array: Any) -> bool:
    rows = np.atleast_1d(array)[: fine_steps.ROWS_READ]
    if not len(rows):
        return False
    rows = np.stack([np.asarray(row).flat[: PIECE // fine_steps.ROWS_READ] for row in rows])
    with np.errstate(all="ignore"):
        return fine_steps.are_lost(rows, rows.astype(np.float32))


def _of_a_piece(numbers: Any) -> Values | None:
    if dtypes.is_float(numbers.dtype.name):
        numbers = numbers.astype(np.float64)
        numbers = numbers[np.isfinite(numbers)]
    if numbers.dtype.kind not in "biuf" or not numbers.size:
        return None
    if numbers.dtype.kind != "f":
        return Values(int(numbers.min()), int(numbers.max()))
    fractions = numbers[numbers != np.trunc(numbers)]
    return Values(float(numbers.min()), float(numbers.max()), float(fractions[0]) if fractions.size else None)


def damage_from(array: Any, dtype: str) -> Damage | None:
    """What a conversion to `dtype` does to the array, if it does harm."""
    before = array.dtype.name
    is_to_integer = dtypes.is_integer(dtype) and (dtypes.is_integer(before) or dtypes.is_float(before))
    is_to_float = dtypes.is_integer(before) and dtypes.is_float(dtype)
    values = summarise(array) if before != dtype and (is_to_integer or is_to_float) else None
    if values is None:
        return None
    if is_to_float:
        return _merged(array, dtype) if values.magnitude > dtypes.exact_integer_limit(dtype) else None
    if values.fraction is not None:
        return Damage("truncated", (values.fraction,), int(values.fraction))
    lowest, highest = dtypes.value_range(dtype)
    stray = next((int(each) for each in (values.highest, values.lowest) if not lowest <= each <= highest), None)
    if stray is None or not dtypes.is_integer(before):
        return None
    return Damage("wrapped", (stray,), dtypes.wrapped(stray, dtype))


def _merged(array: Any, dtype: str) -> Damage | None:
    """A large number may lose digits harmlessly. Two that become one are lost."""
    distinct = np.unique(array)
    with np.errstate(over="ignore"):
        converted = distinct.astype(dtype).astype(np.float64)
    merged = np.flatnonzero((converted[1:] == converted[:-1]) & np.isfinite(converted[1:]))
    if not merged.size:
        return None
    first = merged[0]
    return Damage("rounded", (int(distinct[first]), int(distinct[first + 1])), int(converted[first]))
