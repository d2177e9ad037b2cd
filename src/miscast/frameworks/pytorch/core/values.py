"""Whether a tensor's values are the program's own. In a dry run they may be made up, which is a fact of the storage."""

from typing import Any

from torch import Tensor

from miscast.frameworks.pytorch.core.tags import PLAIN_TYPES, parts_of, storage_of

KNOWN = 0
MADE_UP = 1
"""The storage holds plausible stand-ins, which are computed with so that they stay consistent with each other."""
HOLLOW = 2
"""Nothing in the storage means anything, and it is never computed with."""


def state_of_storage(storage: Any) -> int:
    return getattr(storage, "_miscast_values", KNOWN)


def set_state_of_storage(storage: Any, state: int) -> None:
    storage._miscast_values = state


def state_of(tensor: Tensor) -> int:
    if type(tensor) not in PLAIN_TYPES and (parts := parts_of(tensor)):
        return max(map(state_of, parts.values()))
    return state_of_storage(storage_of(tensor))


def set_state(tensor: Tensor, state: int) -> None:
    if (storage := storage_of(tensor)) is not None:
        storage._miscast_values = state


def are_known(tensor: Tensor) -> bool:
    return state_of(tensor) == KNOWN
