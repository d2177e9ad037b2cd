"""Finds a patch that runs prove, in few runs: all the best candidates are tried together, and split only on failure."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from time import time_ns

from miscast.fix import grading, proof, references
from miscast.fix.exposure import Exposure
from miscast.fix.patch import Patch, collide
from miscast.fix.proof import Objection, Step, identity, same_cause
from miscast.fix.references import Weighing
from miscast.fix.trials import Trial
from miscast.model.findings import Finding, Fix, Grade, Note, Report
from miscast.model.places import Edit, Span
from miscast.source.edits import EditError

MAX_RUNS = 24
MAX_FOLLOW_UPS = 3
_RUNS_ON_CPU = 3


@dataclass(frozen=True)
class Result:
    before: Trial
    after: Trial
    report: Report  # every fault met on the way, in the original files' positions
    reached_cap: bool

    @property
    def patch(self) -> Patch:
        return self.after.patch


@dataclass(frozen=True)
class _Progress:
    trials: tuple[Trial, ...]  # from the unpatched program to the best so far
    steps: tuple[Step, ...] = ()
    weighings: tuple[Weighing, ...] = ()
    # The patch up to the last edit that is meant to change results, and how many steps that is. The rest must not.
    baseline: tuple[Patch, int] = (Patch(), 0)

    @property
    def last(self) -> Trial:
        return self.trials[-1]


class _OutOfRuns(Exception):
    pass


class Search:
    def __init__(self, run: Callable[[Patch, bool], Trial], say: Callable[[str], None], *, unsafe: bool) -> None:
        self._run, self._say, self._unsafe = run, say, unsafe
        self._began = time_ns()
        self._trials: dict[tuple[Patch, bool, bool], Trial] = {}
        self._rejected: dict[tuple[object, ...], str] = {}
        self._spoiling: dict[tuple[Edit, ...], str] = {}  # edits that change results, whichever fault they are for
        self._left_as_it_was: dict[tuple[object, ...], Span] = {}
        self._last_dropped = ""  # two spellings of one edit often fail alike
        self._best: _Progress | None = None
        self._is_same_on_cpu = False
        self._reached_cap = False

    def run(self) -> Result:
        start = _Progress((self._trial(Patch(), "looking for faults"),))
        try:
            while True:
                best = self._climb(start)
                untried = (self._objection_to(step, Exposure(best.trials, step)) for step in best.steps)
                doubts = chain(untried, (self._hides_a_loss(best, step) for step in best.steps))
                objection = proof.contradiction(best.last, best.steps) or next(filter(None, doubts), None)
                if (objection := objection or self._check_on_cpu(best)) is None:
                    break
                self._reject(objection.suspects or best.steps[-1:], objection.reason)
        except _OutOfRuns:
            best = start
        return self._result(best)

    def so_far(self) -> Result | None:
        """What was proven when the search was interrupted. The check on the CPU comes last, and so is missing."""
        self._is_same_on_cpu = False
        return self._result(self._best) if self._best and self._best.steps else None

    def _result(self, best: _Progress) -> Result:
        compared = references.in_words(best.weighings, self._is_same_on_cpu)
        report = replace(self._report(best), compared=compared or None)
        return Result(best.trials[0], best.last, report, self._reached_cap)

    def _climb(self, best: _Progress) -> _Progress:
        """Add proven steps until there are none left to try."""
        if best.last.timeout:  # the patched program would run out of time too
            return best
        self._best, limit = best, None
        while batch := self._choose(best, best.last.faults)[:limit]:
            try:
                outcome = self._attempt(best, batch)
            except _OutOfRuns:
                break
            if isinstance(outcome, _Progress):
                self._best = best = outcome
                limit = None
                continue
            # A step that alone is suspected is at fault. Otherwise a smaller batch has to tell.
            blamed = [objection for objection in outcome if len(objection.suspects or batch) == 1]
            for objection in blamed:
                self._reject(objection.suspects or batch, objection.reason)
            if not blamed:
                limit = len(batch) // 2
        return best

    def _attempt(self, best: _Progress, batch: list[Step]) -> _Progress | list[Objection]:
        """A new fault is forgiven if further fixes then remove it. Failing that, returns the batch's objections."""
        attempt, steps, first = best, batch, None
        for _ in range(MAX_FOLLOW_UPS + 1):
            try:
                patch = self._apply(attempt.last.patch, steps)
            except EditError as error:
                return first or [Objection(str(error))]
            if any(patch == trial.patch for trial in attempt.trials):
                return first or [Objection("it undid an earlier edit")]
            purpose = f"proving {len(steps)} {'further ' if first else ''}{'fix' if len(steps) == 1 else 'fixes'}"
            trials = (*attempt.trials, self._trial(patch, purpose))
            attempt = replace(attempt, trials=trials, steps=(*attempt.steps, *steps))
            doubts = proof.objections(best.last, attempt.last, attempt.steps[len(best.steps) :])
            if not doubts:
                weighed = self._weigh(best, attempt)
                return weighed if isinstance(weighed, _Progress) or not first else first
            first = first or doubts
            if not all(doubt.fault for doubt in doubts):
                break
            new = {identity(doubt.fault) for doubt in doubts if doubt.fault}
            back = attempt.last.patch.original_finding
            steps = self._choose(attempt, [fault for fault in attempt.last.faults if identity(back(fault)) in new])
            if not steps:
                break
        return first or []

    def _weigh(self, best: _Progress, attempt: _Progress) -> _Progress | list[Objection]:
        """The patched program runs. Now it has to compute what the reference does."""
        steps = attempt.steps[len(best.steps) :]
        weighing = references.weigh(best.last, attempt.last, steps, partial(self._repeat, best.last.patch))
        if weighing.objections:
            lone = (each for each in weighing.objections if len(each.suspects or steps) == 1)
            self._spoiling |= {(each.suspects or steps)[0].fix.edits: each.reason for each in lone}
            return list(weighing.objections)
        if any(step.fix.grade.changes_results for step in steps):
            attempt = replace(attempt, baseline=(attempt.last.patch, len(attempt.steps)))
        return replace(attempt, weighings=(*attempt.weighings, weighing))

    def _choose(self, progress: _Progress, faults: Sequence[Finding]) -> list[Step]:
        """The best untried candidate for each fault, leaving for a later round those that get in another's way."""
        steps = [step for fault in faults if (step := self._candidate(progress.trials, fault))]
        # What stops the run is fixed first, so that the other edits get a reference that goes on to the end.
        if any(step.fault.severity == "error" and not step.fault.repaired for step in steps):
            steps = [step for step in steps if not _needs_whole_reference(step)]
        batch: list[Step] = []
        for step in steps:
            if not any(_must_wait(step, other, progress.steps) for other in batch):
                batch.append(step)
        return batch

    def _candidate(self, trials: Sequence[Trial], fault: Finding) -> Step | None:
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
            if references.is_whole(trial) and (objection := self._objection_to(step, exposure)):
                self._reject([step], objection.reason)
                continue
            unseen = 0 if step.fix.edits == step.fault.early_cast else exposure.count  # its readers are meant to see it
            costs[step] = (step.fix.grade is Grade.UNSAFE, unseen)
            if not any(costs[step]):
                break
        return min(costs, key=costs.__getitem__, default=None)

    def _objection_to(self, step: Step, exposure: Exposure) -> Objection | None:
        if self._unsafe or not exposure.unreached:
            return None
        self._left_as_it_was.setdefault(identity(step.fault), exposure.unreached[0])
        place = f"{os.path.basename(exposure.unreached[0].file)}:{exposure.unreached[0].line}"
        return Objection(f"it could break the code at {place}, which no run reached", (step,))

    def _is_usable(self, trial: Trial, step: Step) -> bool:
        is_allowed = self._unsafe or step.fix.grade is not Grade.UNSAFE
        if not is_allowed or not step.current.edits or self._why_dropped(step.fault, step.fix):
            return False
        try:
            self._apply(trial.patch, [step])
        except EditError as error:
            self._reject([step], str(error))
            return False
        return True

    def _apply(self, patch: Patch, steps: Sequence[Step]) -> Patch:
        return patch.edited((edit for step in steps for edit in step.current.edits), (self._began, time_ns()))

    def _reject(self, steps: Sequence[Step], reason: str) -> None:
        for step in steps:
            if _key(step.fault, step.fix) not in self._rejected:
                self._rejected[_key(step.fault, step.fix)] = reason
                if (line := f'dropped "{step.fix.summary}": {reason}') != self._last_dropped:
                    self._say(line)
                self._last_dropped = line

    def _why_dropped(self, fault: Finding, fix: Fix) -> str | None:
        spoiling = None if fix.grade is Grade.UNSAFE else self._spoiling.get(fix.edits)  # it is meant to differ
        return self._rejected.get(_key(fault, fix)) or spoiling

    def _hides_a_loss(self, best: _Progress, step: Step) -> Objection | None:
        """The reference has whatever was lost before the fault, so it is itself held to a run that loses nothing."""
        if not step.fault.early_cast or step.fix.grade.changes_results:
            return None
        before, fault = next(
            (trial, each)
            for trial in best.trials
            for each in trial.faults
            if trial.patch.original_finding(each) == step.fault
        )
        try:
            patch = before.patch.edited(fault.early_cast, (self._began, time_ns()))
        except EditError:  # as for a file that may not be edited
            return None
        early = self._trial(patch, f"checking that nothing was lost in {fault.got} before the fault")
        if (change := references.loss_before(before, early, partial(self._repeat, before.patch))) is None:
            return None
        reason = f"it would hide what {fault.got} has already lost. As a float from the start {change}"
        safe = (fix for fix in step.fault.fixes if not fix.grade.changes_results)
        self._spoiling |= dict.fromkeys((fix.edits for fix in safe), reason)
        return Objection(reason, (step,))

    def _check_on_cpu(self, best: _Progress) -> Objection | None:
        self._is_same_on_cpu = False
        if not best.steps or best.last.report.device in (None, "cpu"):
            return None
        after = self._trial(best.last.patch, "checking that the patched program still runs on the CPU", on_cpu=True)
        if proof.demands_gpu(after, best.steps):
            return None
        purpose, (baseline, settled) = "running the unpatched program on the CPU, to compare", best.baseline
        if not after.is_clean:
            before = self._trial(Patch(), purpose, on_cpu=True)
            if objection := proof.cpu_objection(before, after, best.steps, best.last):
                return objection
        if not (steps := best.steps[settled:]):
            return None
        before = self._trial(baseline, purpose, on_cpu=True)
        weighing = references.weigh(before, after, steps, partial(self._repeat, baseline, on_cpu=True))
        self._is_same_on_cpu = bool(weighing.extent)
        # Without a result to compare here, the comparison on the GPU stands.
        objections = () if weighing.excuse else weighing.objections
        return next((replace(each, reason=f"on the CPU {each.reason}") for each in objections), None)

    def _repeat(self, patch: Patch, *, on_cpu: bool = False) -> Trial:
        return self._trial(patch, "checking that the reference repeats its results", on_cpu=on_cpu, again=True)

    def _trial(self, patch: Patch, purpose: str, *, on_cpu: bool = False, again: bool = False) -> Trial:
        if (key := (patch, on_cpu, again)) not in self._trials:
            if len(self._trials) >= MAX_RUNS - (0 if on_cpu else _RUNS_ON_CPU):
                self._reached_cap = True
                raise _OutOfRuns
            self._say(f"run {len(self._trials) + 1}: {purpose}")
            self._trials[key] = self._run(patch, on_cpu)
        return self._trials[key]

    def _report(self, best: _Progress) -> Report:
        last, back = best.last.report, best.last.patch.original_span
        proven = {identity(step.fault): replace(step.fix, proven=True) for step in best.steps}
        remaining = [best.last.patch.original_finding(finding) for finding in last.findings]
        findings: dict[tuple[object, ...], Finding] = {}
        for fault in (fault for trial in best.trials for fault in proof.faults_of(trial)):
            key = identity(fault)
            if key in proven:
                cured, left = _cured(fault), self._left_as_it_was.get(key)
                warned = [Note("no run reached this, and it may need an edit too", left)] if left else []
                findings.setdefault(key, replace(cured, fixes=(proven[key],), notes=(*cured.notes, *warned)))
            elif not any(same_cause(fault, other) for other in remaining):
                findings.setdefault(key, replace(_cured(fault), fixes=(), advice=None))
            elif any(key == identity(other) for other in remaining):
                findings.setdefault(key, fault)
        findings.update({identity(finding): self._with_rejections(finding) for finding in remaining})
        faults = {fault.message: fault for trial in best.trials for fault in trial.report.internal_errors}
        return replace(
            last,
            findings=tuple(replace(finding, repaired=False) for finding in findings.values()),
            unreached=tuple(map(back, last.unreached)),
            unchecked=tuple(replace(item, location=item.location and back(item.location)) for item in last.unchecked),
            internal_errors=tuple(faults.values()),
        )

    def _with_rejections(self, finding: Finding) -> Finding:
        reasons = {fix: self._why_dropped(finding, fix) for fix in finding.fixes}
        notes = [Note(f'"{fix.summary}" was dropped: {reason}') for fix, reason in reasons.items() if reason]
        untried = tuple(fix for fix, reason in reasons.items() if not reason)
        return replace(finding, fixes=untried, notes=(*finding.notes, *dict.fromkeys(notes)))


def _cured(fault: Finding) -> Finding:
    """That a trial could not go on past the fault no longer matters, and would read as if the patch had failed."""
    notes = tuple(note for note in fault.notes if not note.is_refusal)
    return replace(fault, notes=notes, fixed=True)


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
