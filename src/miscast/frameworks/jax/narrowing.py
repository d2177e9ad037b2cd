"""Tells 64-bit data that does not fit 32 bits from the great majority that only loses digits of no consequence."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from miscast.frameworks.common import arrays
from miscast.model.operands import Damage

SAMPLE_ROWS = 2048
SAMPLE_COLUMNS = 32
LARGE = 1e4  # below this, float32 is finer than a thousandth
SENTINEL = 1e300  # stands for infinity, and becomes it
TOLERATED = 0.1


@dataclass(frozen=True)
class Loss:
    before: str
    after: str
    example: Damage


def loss_in(data: Any, dtype: str | None = None) -> Loss | None:
    """What a conversion to `dtype` destroys. Without one, JAX's own choice of 32 bits is meant."""
    if isinstance(data, (list, tuple)):
        data = data[:SAMPLE_ROWS]
        if not all(type(item) in (int, float, np.int64, np.float64) for item in data):
            return None
    elif not isinstance(data, np.ndarray) and not hasattr(data, "to_numpy"):
        return None
    array = np.asarray(data)
    before = array.dtype.name
    if before not in ("float64", "int64", "uint64") or not array.size:
        return None
    after = dtype or before.replace("64", "32")
    if after == "float32":
        example = _rounded(array)
    else:
        example = arrays.damage_from(array, after) if before != "float64" else None
    return Loss(before, after, example) if example else None


def _rounded(array: Any) -> Damage | None:
    with np.errstate(all="ignore"):
        largest = max(np.fmax.reduce(array, axis=None), -float(np.fmin.reduce(array, axis=None)))
        if not largest >= LARGE:
            return None
        if float(np.finfo(np.float32).max) < largest < SENTINEL:
            return Damage("overflowed", (float(largest),), float("inf"))
        table = np.atleast_1d(array)[:SAMPLE_ROWS]
        table = table.reshape(len(table), -1)
        series = [*table.T[:SAMPLE_COLUMNS], *([table[0, :SAMPLE_ROWS]] if table.shape[1] > SAMPLE_COLUMNS else [])]
        return next(filter(None, map(_blurred, series)), None)


def _blurred(series: Any) -> Damage | None:
    """Ids must stay apart, a rising series must keep its steps, and anything else must keep its spread."""
    series = series[(np.abs(series) >= LARGE) & (np.abs(series) < 1e38)].astype(np.float64)
    distinct = np.unique(series)
    if len(distinct) < 2 or np.ptp(distinct) < 1e-13 * np.abs(distinct).max():  # float64's own noise
        return None
    narrowed = distinct.astype(np.float32).astype(np.float64)
    gaps, errors = np.diff(distinct), np.abs(narrowed - distinct)
    is_ordered = len(series) >= 8 and bool((np.diff(series) >= 0).all() or (np.diff(series) <= 0).all())
    merged = np.flatnonzero(np.diff(narrowed) == 0)
    is_merged = bool((distinct == np.trunc(distinct)).all()) and len(merged) > TOLERATED * len(distinct)
    is_blurred = errors.max() > TOLERATED * np.ptp(distinct)
    if not (is_merged or is_blurred or (is_ordered and np.median(np.abs(np.diff(narrowed) - gaps) / gaps) > TOLERATED)):
        return None
    at = merged[0] if len(merged) else errors.argmax()
    return Damage("rounded", tuple(distinct[at : at + (2 if len(merged) else 1)].tolist()), float(narrowed[at]))
