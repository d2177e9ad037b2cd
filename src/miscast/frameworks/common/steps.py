"""Counts the steps of TensorFlow, Keras and JAX programs, and stops them at `--max-steps`.

Such a program may have no optimizer, so what a step is depends on the most that the program does. Where it trains, the
compiled functions that prepare data or evaluate are no steps.
"""

import linecache
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import cached_property

from miscast.frameworks.common import active
from miscast.frameworks.common.protocol import Host
from miscast.model.progress import Phase, Progress
from miscast.model.shortfalls import Shortfall
from miscast.source.cells import COMPILED
from miscast.source.ownership import IS_USER_FILE

MAX_FREE_CALLS = 1024  # of something that is no step, between two steps. A loop that goes further may never end
# In seconds of CPU time. Once both are exceeded, `check` makes do with the steps so far.
PATIENCE = 20.0  # since the framework's import
SLOW_STEP = 3.0
_TRAINING = re.compile(
    r"^[^#\n]*(grad\b|vjp\(|GradientTape|\.fit\(|train_on_batch|\.backward\(|Trainer\()", re.MULTILINE
)


class Work(IntEnum):
    """What a call does. Each counts as a step only while the program is not known to do more."""

    CALL = 0
    GRADIENT = 1
    UPDATE = 2


class Steps:
    """Functions that take turns, as in a GAN, share a step. The next begins when one of them comes round again."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.begun = 0
        self.is_inside = False  # what a step calls is part of it
        self.traced = Work.CALL  # the most that has been put into a graph since a caller last reset this
        self.after_step: list[Callable[[], None]] = []
        self._limit = host.settings.max_steps
        settings = host.settings
        self._late_at = time.process_time() + PATIENCE if settings.are_steps_default else None
        self._slowest = 0.0
        self._expected = Work.CALL
        self._in_this_step: set[Hashable] = set()
        self._free_calls: Counter[Hashable] = Counter()

    @property
    def is_late(self) -> bool:
        """These frameworks compute their steps and no memory is counted, so a slow second step adds little."""
        is_slow = self.begun and self._expected and self._slowest > SLOW_STEP
        return bool(is_slow and self._late_at and time.process_time() > self._late_at)

    def cut_late_pass(self, shortfall: Shortfall) -> None:
        self.host.cut_pass(shortfall, "Passes over the data were ended early, to save time.")

    def stop_if_late(self) -> None:
        if self.is_late and self._limit and self.begun < self._limit:
            told = (
                f"The run was slow on this CPU, so it was stopped after step {self.begun}. --max-steps N runs N steps."
            )
            self.host.stop_program(told)

    def add_optimizer(self) -> None:
        self._expect(Work.UPDATE)
        self._in_this_step.clear()  # a program may make a new one for each step

    def _expect(self, work: Work) -> None:
        if work > self._expected:
            if self._expected is Work.CALL:  # what was counted so far led up to the training
                self.begun = 0
            self._expected = work
            self._in_this_step.clear()

    def trace(self, work: Work) -> None:
        self.traced = max(self.traced, work)

    @contextmanager
    def taking(self, work: Work, doer: Hashable, count: int = 1, since: float | None = None) -> Iterator[None]:
        """Around a call that may be a step, or `count` of them. The program stops here if it has had enough.

        `since` is the CPU time at which a call began that is counted only afterwards.
        """
        if self.is_inside:
            yield
            return
        begun, is_step = self.begun, self._begin(work, doer, count)
        self.is_inside, since = is_step, since or time.process_time()
        try:
            yield
        except StopIteration:  # the data had run out
            self.begun = begun
            raise
        finally:
            self.is_inside = False
            if work is not Work.CALL:
                self._slowest = max(self._slowest, time.process_time() - since)
            if is_step:
                self._enter("forward")
        for callback in self.after_step if is_step else ():
            callback()

    def _begin(self, work: Work, doer: Hashable, count: int) -> bool:
        self._expect(work)
        if work < self._expected or (work is Work.CALL and self._means_to_train):
            self._free_calls[doer] += 1
            if self._limit and self._free_calls[doer] > MAX_FREE_CALLS + self._limit:
                self.host.unchecked(f"this was called {MAX_FREE_CALLS:,} times with no training step between")
                self._enter("forward")
                self.host.stop_program()
            return False
        if not self._in_this_step or doer in self._in_this_step:
            self._limit = self.host.limit_if_late(self.begun) or self._limit
            self.stop_if_late()
            if self._limit and self.begun >= self._limit:
                self.host.stop_program()
            self.begun += count
            self._in_this_step.clear()
            self._free_calls.clear()
        self._in_this_step.add(doer)
        self._enter("update")
        return True

    def _enter(self, phase: Phase) -> None:
        if self.host.settings.follows_progress:
            self.host.record_progress(Progress(phase, self.begun, self._expected is Work.UPDATE))

    @cached_property
    def _means_to_train(self) -> bool:
        return source_has(_TRAINING)


def source_has(pattern: re.Pattern[str]) -> bool:
    """Whether the user's modules have a match. Of a notebook the later cells are not known, so it may."""
    files = {vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is type(sys)}
    mine = (file for file in files if isinstance(file, str) and file.endswith(".py") and IS_USER_FILE[file])
    return bool(COMPILED) or any(pattern.search("".join(linecache.getlines(file))) for file in mine)


def current() -> Steps:
    """One count for the run, whichever frameworks take its steps."""
    global _current
    if _current is None or _current.host is not active.host:
        _current = Steps(active.host)
    return _current


_current: Steps | None = None
