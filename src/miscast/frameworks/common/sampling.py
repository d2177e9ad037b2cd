"""Reading values costs time, and waits for a real GPU, so a check that keeps passing is only sampled."""

from collections.abc import Hashable

ALWAYS_CHECKED = 64
THEN_ONE_IN = 16
MAX_COUNTED = 10_000

_visits: dict[Hashable, int] = {}


def is_due(check: Hashable) -> bool:
    if len(_visits) > MAX_COUNTED:
        _visits.clear()
    visits = _visits[check] = _visits.get(check, 0) + 1
    return visits <= ALWAYS_CHECKED or visits % THEN_ONE_IN == 0


def start_over(check: Hashable) -> None:
    _visits.pop(check, None)


def forget() -> None:
    _visits.clear()
