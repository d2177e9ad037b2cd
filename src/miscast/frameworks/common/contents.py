"""What a collection, or a NumPy array of objects, holds. PyTorch runs without NumPy, so this does too."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from miscast.model.facts import Holds


def contents_of(items: Iterable[object]) -> "Holds | None":
    kinds = set(map(type, items))
    if not kinds:
        return None
    if all(issubclass(kind, Real) or _is_numpys(kind, "bool", "bool_") for kind in kinds):
        return "integers" if all(issubclass(kind, Integral) for kind in kinds) else "numbers"
    if any(issubclass(kind, (str, bytes)) for kind in kinds):
        return "text"
    are_sequences = all(issubclass(kind, (list, tuple)) or _is_numpys(kind, "ndarray") for kind in kinds)
    return "sequences" if are_sequences else None


def _is_numpys(kind: type, *names: str) -> bool:
    return any(base.__module__ == "numpy" and base.__name__ in names for base in kind.__mro__)
