"""Whether float32 would blur the steps from row to row, as those of times and coordinates. For arrays and tensors."""

from typing import Any

ROWS_READ = 32
_FEWEST_ROWS = 4


def are_lost(rows: Any, rounded: Any) -> bool:
    """Whether in some column the rounding changes the steps by 1%. The tiniest steps are themselves rounding noise."""
    if len(rows) < _FEWEST_ROWS:
        return False
    errors = rounded - rows
    lost, whole = abs(errors[1:] - errors[:-1]).sum(0), abs(rows[1:] - rows[:-1]).sum(0)
    return bool(((lost > 0.01 * whole) & (whole > 1e-11 * abs(rows).sum(0))).any())
