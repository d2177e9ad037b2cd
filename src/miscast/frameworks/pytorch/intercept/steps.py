"""Counts the program's optimizer steps, tells how far it has come, and stops it at `--max-steps`."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from miscast.frameworks.common import active
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.dispatch import Layer
from miscast.frameworks.pytorch.intercept.long_steps import TOLD, LongSteps
from miscast.frameworks.pytorch.intercept.rare_steps import RareSteps
from miscast.frameworks.pytorch.virtual.device import capture
from miscast.model.progress import Phase, Progress

# A gradient scaler skips updates while it halves its scale, from 2**16. One that skips more may never do otherwise.
MAX_FREE_SKIPS = 16


class Tally(NamedTuple):
    steps: int = 0
    backward_passes: int = 0  # since there has been an optimizer
    is_enough: bool = False  # of a program whose steps are long
    awaits_an_optimizer: bool = False


def tally() -> Tally:
    return _current.tally if _current else Tally()


def note_batch() -> None:
    if _current and _current.long_steps:
        _current.long_steps.note_batch()


def install(patches: Patches, layer: Layer) -> None:
    global _current
    settings = active.host.settings
    long_steps = LongSteps(layer) if settings.shortens_long_steps else None
    steps = _current = _Steps(settings.max_steps, long_steps)
    patches.on_undo(register_optimizer_step_pre_hook(steps.before_update).remove)
    patches.set(capture, "on_replayed_step", steps.replay_update)
    patches.wrap(Optimizer, "__init__", steps.make_optimizer)
    patches.wrap(torch.amp.GradScaler, "step", steps.scaled_step)
    if active.host.settings.follows_progress:
        patches.on_undo(register_optimizer_step_post_hook(steps.after_update).remove)
        patches.wrap(torch.autograd, "_engine_run_backward", steps.run_backward)
        active.host.record_progress(Progress())


class _Steps:
    """Optimizers that take turns, as in a GAN, share a step. The next begins when one of them comes round again."""

    def __init__(self, limit: int | None, long_steps: LongSteps | None) -> None:
        self._limit, self.long_steps = limit, long_steps
        self._begun = self._updates = self._skips = 0
        self._in_this_step: set[int] = set()
        self._backward_passes, self._has_optimizer = 0, False
        self._rare_steps, self._extra_steps = RareSteps(), 0

    @property
    def tally(self) -> Tally:
        is_enough = bool(self.long_steps and self.long_steps.have_shown_enough)
        return Tally(self._begun, self._backward_passes, is_enough, self._rare_steps.are_awaited(self._begun))

    def before_update(self, optimizer: Optimizer, args: object, kwargs: object) -> None:
        if torch.compiler.is_dynamo_compiling():
            torch._dynamo.graph_break()  # a graph would not count
        self._updates += 1
        caller = sys._getframe(1)  # PyTorch puts this one function around the `step` of every optimizer
        outer = caller.f_back
        while outer is not None and outer.f_code is not caller.f_code:
            outer = outer.f_back
        if outer is None and not capture.is_on():  # else it is part of a wrapper's or a subclass's step, or a replay's
            self._count(optimizer)
        self._rare_steps.note_update(optimizer)

    def replay_update(self, optimizer: Optimizer) -> None:
        self._count(optimizer)
        self._rare_steps.note_update(optimizer)
        self._enter("forward")

    def after_update(self, optimizer: Optimizer, args: object, kwargs: object) -> None:
        self._enter("forward")

    def run_backward(self, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self.tally.is_enough:
            active.host.stop_program(TOLD if self._begun < (self._limit or 0) else None)
        self._backward_passes += self._has_optimizer
        self._enter("backward")
        try:
            with self.long_steps.backward_pass() if self.long_steps else nullcontext():
                return run(*args, **kwargs)
        finally:
            self._enter("forward")

    def make_optimizer(
        self, initialise: Callable[..., None], /, optimizer: Optimizer, *args: Any, **kwargs: Any
    ) -> None:
        self._in_this_step.clear()  # a program may make a new one for each step
        initialise(optimizer, *args, **kwargs)
        if not self._begun and active.host.settings.spares_training:
            self._rare_steps.note_optimizer(optimizer)
        if self.long_steps:
            self.long_steps.note_optimizer()
        if not self._has_optimizer:
            self._has_optimizer = True
            self._enter("forward")

    def scaled_step(self, step: Callable[..., Any], scaler: Any, /, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        updates = self._updates
        result = step(scaler, optimizer, *args, **kwargs)
        if updates == self._updates:
            self._skips += 1
            if self._skips > MAX_FREE_SKIPS:
                self._count(optimizer)
        return result

    def _count(self, optimizer: Optimizer) -> None:
        if not self._in_this_step or id(optimizer) in self._in_this_step:
            if self._begun == self._limit and active.host.settings.are_steps_default and self.tally.awaits_an_optimizer:
                self._limit, self._extra_steps = self._limit + 1, self._extra_steps + 1
            self._begun += 1
            self._in_this_step.clear()
            self._limit = active.host.limit_if_late(self._begun - 1) or self._limit
            if self.long_steps:
                self.long_steps.note_step()
        self._enter("update")
        if self._limit and self._begun > self._limit:
            active.host.stop_program()
        self._in_this_step.add(id(optimizer))

    def _enter(self, phase: Phase) -> None:
        if active.host.settings.follows_progress and not torch.compiler.is_dynamo_compiling():
            progress = Progress(phase, self._begun, self._has_optimizer, self.tally.is_enough, self._extra_steps)
            active.host.record_progress(progress)


_current: _Steps | None = None
