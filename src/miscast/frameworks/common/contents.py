"""What a collection, or a NumPy array of objects, holds. PyTorch runs without NumPy, so this does too."""

from collections.abc import Iterable
from numbers import Integral, Real


def contents_of(items: Iterable[object]) -> dict[str, str]:
    """As details for the evidence."""
    kinds = set(map(type, items))
    if not kinds:
        return {}
    if all(issubclass(kind, Real) or _is_numpys(kind, "bool", "bool_") for kind in kinds):
        return {"holds": "numbers", "fits": "int64" if all(issubclass(k, Integral) for k in kinds) else "float32"}
    if any(issubclass(kind, (str, bytes)) for kind in kinds):
        return {"holds": "text"}
    are_sequences = all(issubclass(kind, (list, tuple)) or _is_numpys(kind, "ndarray") for kind in kinds)
    return {"holds": "sequences"} if are_sequences else {}


def _is_numpys(kind: type, *names: str) -> bool:
    return any(base.__module__ == "numpy" and base.__name__ in names for base in kind.__mro__)
