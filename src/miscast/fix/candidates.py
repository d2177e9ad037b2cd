"""Chooses the edits to try next, and remembers which were dropped and why."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from miscast.fix import grading, references
from miscast.fix.exposure import Exposure
from miscast.fix.patch import collide
from miscast.fix.proof import Objection, Progress, Step, identity
from miscast.fix.runs import Runs
from miscast.fix.trials import Trial
from miscast.model.findings import Finding, Fix, Grade
from miscast.model.places import Edit, Span
from miscast.rules.shared import wording
from miscast.source.edits import EditError


class Candidates:
    def __init__(self, runs: Runs, say: Callable[[str], None], *, unsafe: bool) -> None:
        self.left_as_it_was: dict[tuple[object, ...], Span] = {}  # unreached code that a fault's edit had to avoid
        self._runs, self._say, self._unsafe = runs, say, unsafe
        self._rejected: dict[tuple[object, ...], str] = {}
        self._spoiling: dict[tuple[Edit, ...], str] = {}
        self._last_dropped = ""  # two spellings of one edit often fail alike

    def batch_for(self, progress: Progress, faults: Sequence[Finding]) -> list[Step]:
        """The best untried candidate for each fault, leaving for a later round those that get in another's way."""
        steps = [step for fault in faults if (step := self._best_for(progress.trials, fault))]
        # What stops the run is fixed first, so that the other edits get a reference that goes on to the end.
        if any(step.fault.severity == "error" and not step.fault.repaired for step in steps):
            steps = [step for step in steps if not _needs_whole_reference(step)]
        batch: list[Step] = []
        for step in steps:
            if not any(_must_wait(step, other, progress.steps) for other in batch):
                batch.append(step)
        return batch

    def reject(self, steps: Sequence[Step], reason: str) -> None:
        for step in steps:
            if _key(step.fault, step.fix) not in self._rejected:
                self._rejected[_key(step.fault, step.fix)] = reason
                if (line := f'dropped "{step.fix.summary}": {reason}') != self._last_dropped:
                    self._say(line)
                self._last_dropped = line

    def rule_out(self, fixes: Iterable[Fix], reason: str) -> None:
        """For edits that give wrong results, whichever fault they are offered for."""
        self._spoiling |= dict.fromkeys((fix.edits for fix in fixes), reason)

    def why_dropped(self, fault: Finding, fix: Fix) -> str | None:
        spoiling = None if fix.grade is Grade.UNSAFE else self._spoiling.get(fix.edits)  # it is meant to differ
        return self._rejected.get(_key(fault, fix)) or spoiling

    def objection_to(self, step: Step, exposure: Exposure) -> Objection | None:
        if self._unsafe or not exposure.unreached:
            return None
        self.left_as_it_was.setdefault(identity(step.fault), exposure.unreached[0])
        place = wording.place(exposure.unreached[0])
        return Objection(f"it could break the code at {place}, which no run reached", (step,))

    def _best_for(self, trials: Sequence[Trial], fault: Finding) -> Step | None:
        """The best of those that a comparison can vouch for, or else the one that leaves it the least unseen."""
        trial = trials[-1]
        original = trial.patch.original_finding(fault)
        graded = [
            Step(original, fix if grading.is_supported(trial, fault, current) else fix.at_most(Grade.UNSAFE), current)
            for current, fix in zip(fault.fixes, original.fixes, strict=True)
        ]
        costs: dict[Step, tuple[bool, int]] = {}
        for step in filter(partial(self._is_usable, trial), graded):
            exposure = Exposure(trials, step)
            # After a run that stopped at the fault, only the patched one can show what is reached.
            if references.is_whole(trial) and (objection := self.objection_to(step, exposure)):
                self.reject([step], objection.reason)
                continue
            unseen = 0 if step.fix.edits == step.fault.early_cast else exposure.count  # its readers are meant to see it
            costs[step] = (step.fix.grade is Grade.UNSAFE, unseen)
            if not any(costs[step]):
                break
        return min(costs, key=costs.__getitem__, default=None)

    def _is_usable(self, trial: Trial, step: Step) -> bool:
        is_allowed = self._unsafe or step.fix.grade is not Grade.UNSAFE
        if not is_allowed or not step.current.edits or self.why_dropped(step.fault, step.fix):
            return False
        try:
            self._runs.edited(trial.patch, step.current.edits)
        except EditError as error:
            self.reject([step], str(error))
            return False
        return True


def _key(fault: Finding, fix: Fix) -> tuple[object, ...]:
    """An early cast that was dropped for changing the results is still on offer as an edit that is meant to."""
    return identity(fault), fix.edits, fix.grade is Grade.UNSAFE and fix.edits == fault.early_cast


def _needs_whole_reference(step: Step) -> bool:
    """Even a cast at the point of use may truncate a batch that the run has not got to."""
    return step.fault.repaired and not (step.fault.kind == "device" and step.fix.grade is Grade.EXACT)


def _must_wait(step: Step, other: Step, earlier: Sequence[Step]) -> bool:
    if step.fix.grade.changes_results != other.fix.grade.changes_results:
        return True  # the one would hide what the other does to the results
    if collide(step.current.edits, other.current.edits):
        return True
    if step.fault.may_follow and step.fault.kind == other.fault.kind and not other.fault.may_follow:
        return True
    # Faults with one origin often need one fix between them. If that has not been enough, each gets its own.
    origin = step.fault.origin
    if origin is None or step.current.edits == other.current.edits or step.fault.kind != other.fault.kind:
        return False
    places = [other.fault.origin, *([other.fault.location] if other.fault.severity == "warning" else [])]
    return origin in places and all(done.fault.origin != origin for done in earlier)
