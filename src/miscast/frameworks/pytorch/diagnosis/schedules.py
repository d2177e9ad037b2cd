"""Keeps a learning rate's schedule going when a pass outlasts the shortened length that it was planned by."""

from typing import Any

from torch.optim.lr_scheduler import OneCycleLR

from miscast.frameworks.common import active
from miscast.frameworks.common.patches import Function, Patches

TOLD = "A `OneCycleLR` kept its last rate where a pass outlasted its shortened length."
_extra_batches = 0


def install(patches: Patches) -> None:
    global _extra_batches
    _extra_batches = 0
    patches.wrap(OneCycleLR, "get_lr", _rates)


def note_extra_batch() -> None:
    global _extra_batches
    _extra_batches += 1


def _rates(get: Function, schedule: OneCycleLR) -> Any:
    """Each extra batch accounts for one step too many. Any more are the program's own."""
    if not 0 < schedule.last_epoch - schedule.total_steps <= _extra_batches:
        return get(schedule)
    active.host.disclose(TOLD)
    return schedule.get_last_lr()
