"""Reduces an array of any size to a few numbers that change when its values do."""

from typing import Any
from zlib import crc32

import numpy as np

from miscast.model import dtypes
from miscast.model.results import Digest

PICKED = 32
MAX_READ = 1 << 18


def stride_for(size: int) -> int:
    """A large array is read at every so many elements. An odd number, so that it meets every column of most tables."""
    return -(-size // MAX_READ) | 1


def digest_of(array: Any, dtype: str | None = None, size: int | None = None) -> Digest | None:
    """`dtype` and `size` are those of the tensor that the array was read from. None if it holds no numbers."""
    flat = np.asarray(array).ravel()
    dtype, size = dtype or flat.dtype.name, flat.size if size is None else size
    flat = flat[:: stride_for(flat.size)]
    if flat.dtype.kind == "c":
        flat = np.stack([flat.real, flat.imag], -1).ravel()
    if flat.dtype.kind not in "biuf" and not dtypes.is_float(flat.dtype.name):
        return None
    with np.errstate(all="ignore"):
        numbers = flat.astype(np.float64)
        finite = numbers[np.isfinite(numbers)]
        magnitudes = np.abs(finite)
        summary: tuple[Any, ...] = ()
        if finite.size:
            by_position = np.average(magnitudes, weights=np.arange(finite.size) % 251 + 1)
            summary = finite.min(), finite.max(), magnitudes.mean(), by_position
        is_whole = finite.size == numbers.size and bool(((finite == np.trunc(finite)) & (magnitudes < 2**63)).all())
        checksum = (
            crc32((flat if flat.dtype.kind in "iu" else numbers).astype(np.int64).tobytes()) if is_whole else None
        )
    picked = numbers[np.linspace(0, numbers.size - 1, min(numbers.size, PICKED)).astype(np.int64)]
    typical = float(np.median(magnitudes[magnitudes > 0])) if magnitudes.any() else 0.0
    return Digest(
        dtype, size, tuple(picked.tolist()), tuple(map(float, summary)), typical, numbers.size - finite.size, checksum
    )
