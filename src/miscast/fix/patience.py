"""Keeps `fix` from training a long job to its end, again and again."""

import time
from dataclasses import replace

from miscast.model.settings import Settings

PATIENCE_SECONDS = 60


class Patience:
    """The first run that goes on for long is stopped at a step, and the later ones are held to that step.

    The runs on the CPU have a limit of their own, because a step there may take far longer.
    """

    def __init__(self) -> None:
        self._steps: dict[bool, int | None] = {}  # by `on_cpu`. None once a run has got to the end in time

    def limited(self, settings: Settings, on_cpu: bool) -> Settings:
        if settings.max_steps:
            return settings
        if on_cpu in self._steps:
            return replace(settings, max_steps=self.steps(on_cpu))
        return replace(settings, max_steps=self.steps(on_cpu), last_step_at=time.time() + PATIENCE_SECONDS)

    def learn(self, on_cpu: bool, held_at: int | None, has_ended_well: bool) -> None:
        if held_at or has_ended_well:
            self._steps.setdefault(on_cpu, held_at)

    def steps(self, on_cpu: bool) -> int | None:
        return self._steps.get(on_cpu) or self._steps.get(False)
