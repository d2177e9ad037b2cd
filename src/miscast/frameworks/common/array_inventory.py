"""NumPy's arrays, and the tables that are built on them, for the Python API."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from miscast.frameworks.inventory import Convert, inventories
from miscast.model import dtypes
from miscast.model.inventory import Entry
from miscast.model.origins import Step


def entries(value: Any) -> Iterable[Entry] | None:
    if isinstance(value, (np.ndarray, np.generic)):
        return [_entry("", value.dtype, value.shape, "array")]
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.DataFrame):
        return [_entry(f"[{name!r}]", dtype, (len(value),), "column") for name, dtype in value.dtypes.items()]
    if pandas and isinstance(value, pandas.Series):
        return [_entry("", value.dtype, value.shape, "column")]
    return None


def history(tensor: Any) -> tuple[Step, ...] | None:
    return () if isinstance(tensor, (np.ndarray, np.generic)) else None


def converter(target: Any) -> Convert | None:
    return None


def numbers_in(value: Any) -> Any:
    """An array of numbers, or any framework's tensor of them, as a NumPy array. None for anything else."""
    if isinstance(value, (np.ndarray, np.generic)):
        is_plain = isinstance(value, np.ndarray) and not hasattr(value, "mask")  # a tensor would lose the mask
        array = np.asarray(value) if is_plain else None
    elif hasattr(value, "__array__") and any(each.history(value) is not None for each in inventories()):
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    else:
        return None
    if array is None or not (array.dtype.kind in "biufc" or dtypes.is_float(array.dtype.name)):
        return None
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _entry(path: str, dtype: Any, shape: tuple[int, ...], kind: str) -> Entry:
    name = "string" if dtype.kind in "UST" else dtype.name
    return Entry(path, name, shape, "cpu", kind, ("no tensor can hold objects",) if name == "object" else ())
