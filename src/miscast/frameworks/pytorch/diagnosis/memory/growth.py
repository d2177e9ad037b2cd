"""Notices memory that outlives the round of a loop that made it.

A round is a loader's batch or an optimizer's step. No limit cuts a loop that has neither, so there a round is a call of
a model, and it is looked at only when the memory has run out.
"""

from collections import deque
from math import inf
from typing import Any, get_args
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from miscast.frameworks.common import active, guard
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.diagnosis import loaders
from miscast.frameworks.pytorch.diagnosis.memory.keepers import Boundary, keepers_in, least_rise, may_be_leaked
from miscast.frameworks.pytorch.virtual.memory.ledger import Gpu, Ledger
from miscast.frameworks.pytorch.virtual.memory.origins import Origins, is_module_call
from miscast.model import made_up
from miscast.model.evidence import Evidence
from miscast.model.facts import Keeper, MemoryGrowth, Unit
from miscast.source.frames import Frame, live_frames, user_stack
from miscast.source.loops import running_loops
from miscast.source.positions import span_of

FEWEST_BOUNDARIES, MOST_BOUNDARIES = 3, 4  # around two whole rounds, and three
MOST_SPARED_BATCHES = 64
NOTABLE_LEAK = 0.1  # of the card


class _Rounds:
    def __init__(self) -> None:
        self.begun = 0
        self.boundaries: deque[Boundary] = deque(maxlen=MOST_BOUNDARIES)
        self.suspect: object = None  # its key among the suspects

    def begin(self, ledger: Ledger) -> None:
        self.begun += 1
        self.boundaries.append(Boundary.now(ledger))


class Growth:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._rounds: WeakKeyDictionary[Any, _Rounds] = WeakKeyDictionary()  # by loader's iterator, or optimizer
        self._suspects: dict[object, tuple[Evidence, MemoryGrowth]] = {}  # by the unit and the place
        self._calls: Any = WeakIdKeyDictionary()
        self.is_rising = False  # when a pass was cut, so the peak is no bound
        self._told: set[str] = set()  # the keepers' names

    def install(self, patches: Patches, origins: Origins) -> None:
        origins.on_call = self._before_call
        patches.set(loaders, "before_batch", self._before_batch)
        patches.set(loaders, "is_growing", self._is_growing)
        patches.on_undo(register_optimizer_step_pre_hook(self._before_step).remove)

    def report(self, has_overflowed: bool) -> None:
        """A run that was not cut short has shown by itself whether the growth matters."""
        if not (has_overflowed or active.host.settings.limits):
            return
        suspects, self._suspects = self._suspects, {}
        for evidence, facts in sorted(suspects.values(), key=lambda each: get_args(Unit).index(each[1].unit)):
            names = {keeper.path[-1] for keeper in facts.keepers}
            if not names <= self._told:  # a loop over a loader that steps is seen twice
                self._told |= names
                active.host.judge(evidence)

    def leak_on(self, gpu: Gpu) -> Keeper | None:
        """For when the memory has run out: what has kept the most of earlier rounds, if that is much."""
        self._look_at_calls(gpu)
        rounds_by_suspect = {rounds.suspect: rounds.begun for rounds in self._rounds.values()}
        kept = {
            keeper: keeper.growth * rounds_by_suspect.get(suspect, facts.seen)
            for suspect, (_, facts) in self._suspects.items()
            for keeper in facts.keepers
        }
        largest = max(kept, key=kept.__getitem__, default=None)
        return largest if largest and kept[largest] >= gpu.allocator.limit * NOTABLE_LEAK else None

    def _look_at_calls(self, gpu: Gpu) -> None:
        frames = live_frames()
        outermost = max((at for at, each in enumerate(frames) if is_module_call(each.frame)), default=0)
        for rounds in list(self._calls.values()):
            if rounds.begun >= FEWEST_BOUNDARIES:
                self._look(gpu, rounds, "round", frames[outermost:])

    def _before_call(self, model: Module) -> None:
        self._calls.setdefault(model, _Rounds()).begin(self._ledger)

    def _before_batch(self, iterator: Any, position: int) -> bool:
        if position == 0:
            self._rounds.pop(iterator, None)
        self._begin_round(iterator, "batch")
        rounds, settings = self._rounds.get(iterator), active.host.settings
        if rounds is None or not settings.spares_training or position < (settings.max_batches or inf):
            return False
        is_explained = rounds.suspect in self._suspects
        return not is_explained and any(
            self._is_filling(gpu, rounds, iterator, position) for gpu in rounds.boundaries[-1].allocated
        )

    def _is_growing(self, iterator: Any, position: int) -> bool:
        """Then the next round is needed to measure by how much."""
        if (rounds := self._rounds.get(iterator)) is None:
            return False
        gpus = rounds.boundaries[-1].allocated
        return rounds.suspect in self._suspects or any(_would_fill(gpu, rounds, iterator, position) for gpu in gpus)

    def _is_filling(self, gpu: Gpu, rounds: _Rounds, iterator: Any, position: int) -> bool:
        """A library keeps something of each batch. It may let go every so often, which only going on can show."""
        if not _would_fill(gpu, rounds, iterator, position):
            return False
        if gpu.peak < gpu.allocator.limit and position < MOST_SPARED_BATCHES:
            return True
        self.is_rising = True
        active.host.unchecked(made_up.RISING)
        return False

    def _before_step(self, optimizer: Optimizer, *_: object) -> None:
        if not torch.compiler.is_dynamo_compiling():
            self._begin_round(optimizer, "step")

    def _begin_round(self, owner: Any, unit: Unit) -> None:
        ledger = self._ledger
        if not ledger.gpus or guard.state.busy:
            return
        ledger.settle()
        with ledger.lock, guard.investigating(), tags.unseen():
            rounds = self._rounds.setdefault(owner, _Rounds())
            rounds.begin(ledger)
            if rounds.begun < FEWEST_BOUNDARIES or (rounds.begun > FEWEST_BOUNDARIES and rounds.begun.bit_count() > 1):
                return  # a look is costly, so they grow rarer
            self._suspects.pop(rounds.suspect, None)
            for gpu in ledger.gpus.values():
                self._look(gpu, rounds, unit, live_frames(), owner if unit == "batch" else None)

    def _look(self, gpu: Gpu, rounds: _Rounds, unit: Unit, frames: list[Frame], iterator: Any = None) -> None:
        boundaries = list(rounds.boundaries)
        if not may_be_leaked(gpu, boundaries):
            return
        keepers, classes_files = keepers_in(frames, gpu, boundaries)
        if not keepers:
            return
        loops = running_loops(frames, _length, None if iterator is None else loaders.whole_length(iterator))
        stack = user_stack(frames)
        sites = {charge.origin.site for charge in gpu.live.values() if charge.born > boundaries[0].clock}
        files = [*(span.file for span in stack), *classes_files, *(span_of(site).file for site in sites if site)]
        facts = MemoryGrowth(
            active.host.settings.card,
            gpu.allocator.limit,
            gpu.peak if gpu.peak_time > boundaries[-2].clock else gpu.allocator.allocated.current,
            unit,
            rounds.begun - (unit == "batch"),
            keepers,
            loops,
            tuple(dict.fromkeys(files)),
        )
        rounds.suspect = unit, stack
        self._suspects[rounds.suspect] = Evidence(facts, unit, stack), facts


def _would_fill(gpu: Gpu, rounds: _Rounds, iterator: Any, position: int) -> bool:
    rise = least_rise(gpu, list(rounds.boundaries)[-FEWEST_BOUNDARIES:]) if rounds.begun >= FEWEST_BOUNDARIES else 0
    left = (loaders.whole_length(iterator) or position) - position
    return bool(rise and left) and rise * left >= gpu.allocator.limit - gpu.peak


def _length(value: Any) -> int | None:
    if issubclass(type(value), Tensor):
        return len(value) if value.dim() else None
    return loaders.measure(value)
