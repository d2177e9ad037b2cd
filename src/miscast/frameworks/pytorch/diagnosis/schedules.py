"""Keeps a learning rate's schedule going when a pass outlasts the shortened length that it was planned by."""

from typing import Any

from torch.optim.lr_scheduler import OneCycleLR

from miscast.frameworks.common.patches import Function, Patches

_is_outlasted = False


def install(patches: Patches) -> None:
    global _is_outlasted
    _is_outlasted = False
    patches.wrap(OneCycleLR, "get_lr", _rates)


def note_outlasting() -> None:
    global _is_outlasted
    _is_outlasted = True


def _rates(get: Function, schedule: OneCycleLR) -> Any:
    is_over = _is_outlasted and schedule.last_epoch > schedule.total_steps
    return schedule.get_last_lr() if is_over else get(schedule)
