"""Steps with very many operators. A check needs one whole step of those, and two more batches."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import CodeType

from miscast.frameworks.pytorch.core.dispatch import Layer

FEWEST_OPERATORS = 10_000  # in the backward passes of a step. Unlike time, they are the same in every rank and run
PASSES_WITH_STATE = 2  # the first makes the gradients, and the second has them beside its activations
TOLD = "The program's steps are long, so it was stopped two batches after the first step. --max-steps runs whole steps."


class LongSteps:
    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        self._callers: set[tuple[tuple[CodeType, int], ...]] = set()
        self._optimizers = self._batches = self._passes = self._operators = 0
        self._first_step: int | None = None  # its passes, once it has proved long
        self._has_stepped = self._is_in_pass = False

    @property
    def have_shown_enough(self) -> bool:
        """With another optimizer or another call of `backward`, part of a step might not have met the state yet.

        Without a loader's batches, growing memory would show only from step to step.
        """
        is_uniform = self._optimizers == 1 and len(self._callers) == 1 and self._batches >= self._passes
        return is_uniform and self._first_step is not None and self._passes >= self._first_step + PASSES_WITH_STATE

    def note_optimizer(self) -> None:
        self._optimizers += 1

    def note_batch(self) -> None:
        self._batches += 1

    def note_step(self) -> None:
        if not self._has_stepped and self._operators >= FEWEST_OPERATORS:
            self._first_step = self._passes
        self._has_stepped = True

    @contextmanager
    def backward_pass(self) -> Iterator[None]:
        if self._is_in_pass or not self._optimizers:  # checkpointing runs one pass inside another
            yield
            return
        self._callers.add(tuple((frame.f_code, line) for frame, line in walk_stack(sys._getframe())))
        self._is_in_pass, before = True, self._layer.operators
        try:
            yield
            self._passes += 1
        finally:
            self._is_in_pass = False
            self._operators += self._layer.operators - before
