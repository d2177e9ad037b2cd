"""Follows an optimizer that trains weights in half precision, and tells what a short run has left open."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from miscast.frameworks.common import active
from miscast.frameworks.pytorch.diagnosis.call_operands import Slot
from miscast.frameworks.pytorch.diagnosis.numbers import causes, reading, slopes
from miscast.frameworks.pytorch.diagnosis.numbers.progress import Progress
from miscast.frameworks.pytorch.diagnosis.numbers.rounding import Updates
from miscast.model.evidence import Evidence
from miscast.model.facts import LostEpsilon

_UNJUDGED = "Updates to half-precision weights were not checked for rounding away: "
_TOO_SHORT = _UNJUDGED + "that takes 3 steps after any warm-up of the learning rate."
_NOT_COMPUTED = _UNJUDGED + "a dry run does not compute them."
_DIVISORS = ("exp_avg_sq", "square_avg", "sum")  # the state to whose root an optimizer adds its epsilon


class HalfWeights:
    """Made after the optimizer's first step. It holds no tensor."""

    def __init__(self, optimizer: Optimizer, progress: Progress) -> None:
        self._progress = progress
        self._updates: Updates | None = Updates()
        self._epsilon = _lost_epsilon(optimizer)
        halves = (each for group in optimizer.param_groups for each in group["params"] if each.dtype in reading.HALVES)
        if active.host.settings.dry and any(_is_made_up(each) for each in halves):
            self._updates = None
            active.host.disclose(_NOT_COMPUTED)
        if self._epsilon is not None or active.host.settings.limits:
            active.host.at_end(self._settle)

    def look(self, optimizer: Optimizer, trained: list[Tensor]) -> bool:
        """Returns whether to look again."""
        if self._epsilon is not None and _unguarded(optimizer) is None:
            self._epsilon = None
        if self._updates is not None and not self._updates.look(optimizer, trained):
            self._updates = None
        return self._updates is not None or (self._epsilon is not None and not active.host.settings.dry)

    def _settle(self) -> None:
        """An epsilon waits until now, since a NaN that comes of it is the better finding."""
        if self._progress.was_spoiled:
            return
        if self._epsilon is not None:
            active.host.judge(self._epsilon)
            self._epsilon = None
        if self._updates is not None and active.host.settings.limits:
            active.host.disclose(_TOO_SHORT)


def _is_made_up(weight: Tensor) -> bool:
    return weight.grad is not None and not (reading.is_readable(weight) and reading.is_readable(weight.grad))


def _lost_epsilon(optimizer: Optimizer) -> Evidence | None:
    if (found := _unguarded(optimizer)) is None:
        return None
    epsilon, weight = found
    return causes.evidence_of(LostEpsilon(epsilon, type(optimizer).__name__), "step", [Slot(weight, "input")])


def _unguarded(optimizer: Optimizer) -> tuple[float, Tensor] | None:
    """An epsilon that rounds to zero, and a weight whose update needs it. A fused step computes in float32."""
    for group in optimizer.param_groups:
        epsilon = slopes.vanishing(group.get("eps"))
        if epsilon is None or group.get("fused") or group.get("initial_accumulator_value"):
            continue
        for weight in (each for each in group["params"] if each.dtype is torch.float16):
            if any(_may_hold_zero(optimizer.state.get(weight, {}).get(key)) for key in _DIVISORS):
                return epsilon, weight
    return None


def _may_hold_zero(state: Any) -> bool:
    """What is above zero stays so, since its decay rounds away too. A dry tensor is large enough to have a zero."""
    if not isinstance(state, Tensor) or state.dtype is not torch.float16 or not state.numel():
        return False
    return reading.ends(state)[0] == 0 if reading.is_readable(state) else active.host.settings.dry
