"""Optimizers that step less often than another, as a generator's does beside its critic's."""

from typing import Any

from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

MOST_STEPS = 12  # that are spent on waiting. It is usual to update a critic five times for each time of the generator
_UPDATES_NEEDED = 2  # in the second, activations meet the optimizer's state


class RareSteps:
    def __init__(self) -> None:
        self._updates: Any = WeakIdKeyDictionary()  # how many each has made

    def note_optimizer(self, optimizer: Optimizer) -> None:
        self._updates[optimizer] = 0

    def note_update(self, optimizer: Optimizer) -> None:
        if optimizer in self._updates:
            self._updates[optimizer] += 1

    def are_awaited(self, steps: int) -> bool:
        counts = self._updates.values()
        return len(self._updates) > 1 and steps < MOST_STEPS and any(count < _UPDATES_NEEDED for count in counts)
