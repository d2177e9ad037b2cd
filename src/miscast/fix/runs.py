"""The runs of one search: each is made once, and there is a limit to them."""

from collections.abc import Callable, Iterable
from time import time_ns

from miscast.fix.patch import Patch
from miscast.fix.trials import Trial
from miscast.model.places import Edit

_RUNS_ON_CPU = 3


class OutOfRuns(Exception):
    pass


class Runs:
    def __init__(self, run: Callable[[Patch, bool], Trial], say: Callable[[str], None], limit: int) -> None:
        self.reached_cap = False
        self._run, self._say, self._limit, self._began = run, say, limit, time_ns()
        self._trials: dict[tuple[Patch, bool, bool], Trial] = {}

    def of(self, patch: Patch, purpose: str, *, on_cpu: bool = False, again: bool = False) -> Trial:
        if (key := (patch, on_cpu, again)) not in self._trials:
            if len(self._trials) >= self._limit - (0 if on_cpu else _RUNS_ON_CPU):
                self.reached_cap = True
                raise OutOfRuns
            self._say(f"run {len(self._trials) + 1}: {purpose}")
            self._trials[key] = self._run(patch, on_cpu)
        return self._trials[key]

    def repeat(self, patch: Patch, *, on_cpu: bool = False) -> Trial:
        return self.of(patch, "checking that the reference repeats its results", on_cpu=on_cpu, again=True)

    def edited(self, patch: Patch, edits: Iterable[Edit]) -> Patch:
        """Raises `EditError` for a file that has changed since the first run began."""
        return patch.edited(edits, (self._began, time_ns()))
