"""Finds a patch that runs prove, in few runs: all the best candidates are tried together, and split only on failure."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from miscast.fix import proof, references, summary, symptoms
from miscast.fix.candidates import Candidates
from miscast.fix.exposure import Exposure
from miscast.fix.patch import Patch
from miscast.fix.proof import Objection, Progress, Step, identity
from miscast.fix.runs import OutOfRuns, Runs
from miscast.fix.trials import Trial
from miscast.model.findings import Report
from miscast.source.edits import EditError

MAX_RUNS = 24
MAX_FOLLOW_UPS = 3


@dataclass(frozen=True)
class Result:
    before: Trial
    after: Trial
    report: Report  # every fault met on the way, in the original files' positions
    reached_cap: bool

    @property
    def patch(self) -> Patch:
        return self.after.patch


class Search:
    def __init__(self, run: Callable[[Patch, bool], Trial], say: Callable[[str], None], *, unsafe: bool) -> None:
        self._runs, self._unsafe = Runs(run, say, MAX_RUNS), unsafe
        self._candidates = Candidates(self._runs, say, unsafe=unsafe)
        self._best: Progress | None = None
        self._is_same_on_cpu = False

    def run(self) -> Result:
        start = Progress((self._runs.of(Patch(), "looking for faults"),))
        try:
            while True:
                best = self._climb(start)
                if (objection := self._audit(best)) is None:
                    break
                self._candidates.reject(objection.suspects or best.steps[-1:], objection.reason)
        except OutOfRuns:
            best = start
        return self._result(best)

    def so_far(self) -> Result | None:
        """What was proven when the search was interrupted. The check on the CPU comes last, and so is missing."""
        self._is_same_on_cpu = False
        return self._result(self._best) if self._best and self._best.steps else None

    def _result(self, best: Progress) -> Result:
        compared = references.in_words(best.weighings, self._is_same_on_cpu)
        report = replace(summary.report_of(best, self._candidates), compared=compared or None)
        return Result(best.trials[0], best.last, report, self._runs.reached_cap)

    def _climb(self, best: Progress) -> Progress:
        """Add proven steps until there are none left to try."""
        if best.last.timeout:  # the patched program would run out of time too
            return best
        self._best, limit = best, None
        while batch := self._candidates.batch_for(best, best.last.faults)[:limit]:
            try:
                outcome = self._attempt(best, batch)
            except OutOfRuns:
                break
            if isinstance(outcome, Progress):
                self._best = best = outcome
                limit = None
                continue
            # A step that alone is suspected is at fault. Otherwise a smaller batch has to tell.
            blamed = [objection for objection in outcome if len(objection.suspects or batch) == 1]
            for objection in blamed:
                self._candidates.reject(objection.suspects or batch, objection.reason)
            if not blamed:
                limit = len(batch) // 2
        return best

    def _attempt(self, best: Progress, batch: list[Step]) -> Progress | list[Objection]:
        """A new fault is forgiven if further fixes then remove it. Failing that, returns the batch's objections."""
        attempt, steps, first = best, batch, None
        for _ in range(MAX_FOLLOW_UPS + 1):
            try:
                patch = self._runs.edited(attempt.last.patch, (edit for step in steps for edit in step.current.edits))
            except EditError as error:
                return first or [Objection(str(error))]
            if any(patch == trial.patch for trial in attempt.trials):
                return first or [Objection("it undid an earlier edit")]
            purpose = f"proving {len(steps)} {'further ' if first else ''}{'fix' if len(steps) == 1 else 'fixes'}"
            trials = (*attempt.trials, self._runs.of(patch, purpose))
            attempt = replace(attempt, trials=trials, steps=(*attempt.steps, *steps))
            taken = attempt.steps[len(best.steps) :]
            doubts = proof.objections(best.last, attempt.last, taken) + symptoms.remaining_warnings(attempt.last, taken)
            if not doubts:
                weighed = self._weigh(best, attempt)
                return weighed if isinstance(weighed, Progress) or not first else first
            first = first or doubts
            if not all(doubt.fault for doubt in doubts):
                break
            new = {identity(doubt.fault) for doubt in doubts if doubt.fault}
            back = attempt.last.patch.original_finding
            steps = self._candidates.batch_for(
                attempt, [fault for fault in attempt.last.faults if identity(back(fault)) in new]
            )
            if not steps:
                break
        return first or []

    def _weigh(self, best: Progress, attempt: Progress) -> Progress | list[Objection]:
        """The patched program runs. Now it has to compute what the reference does."""
        steps = attempt.steps[len(best.steps) :]
        weighing = references.weigh(best.last, attempt.last, steps, partial(self._runs.repeat, best.last.patch))
        if weighing.objections:
            for each in weighing.objections:
                if len(suspects := each.suspects or steps) == 1:
                    self._candidates.rule_out([suspects[0].fix], each.reason)
            return list(weighing.objections)
        if any(step.fix.grade.changes_results for step in steps):
            attempt = replace(attempt, baseline=(attempt.last.patch, len(attempt.steps)))
        return replace(attempt, weighings=(*attempt.weighings, weighing))

    def _audit(self, best: Progress) -> Objection | None:
        """What only the whole patch can show. The checks that need no further run come first."""
        if objection := proof.contradiction(best.last, best.steps):
            return objection
        for step in best.steps:
            if objection := self._candidates.objection_to(step, Exposure(best.trials, step)):
                return objection
        for step in best.steps:
            if slip := None if self._unsafe else symptoms.slip_behind(best, step):
                self._candidates.rule_out(step.fault.fixes, slip)
                return Objection(slip, (step,))
            if loss := symptoms.loss_behind(best, step, self._runs):
                self._candidates.rule_out((fix for fix in step.fault.fixes if not fix.grade.changes_results), loss)
                return Objection(loss, (step,))
        return self._check_on_cpu(best)

    def _check_on_cpu(self, best: Progress) -> Objection | None:
        self._is_same_on_cpu = False
        if not best.steps or best.last.report.device in (None, "cpu"):
            return None
        after = self._runs.of(best.last.patch, "checking that the patched program still runs on the CPU", on_cpu=True)
        if proof.demands_gpu(after, best.steps):
            return None
        if stale := None if self._unsafe else symptoms.stale_copy(best, after, self._runs):
            self._candidates.rule_out((fix for step in stale.suspects for fix in step.fault.fixes), stale.reason)
            return stale
        purpose, (baseline, settled) = "running the unpatched program on the CPU, to compare", best.baseline
        if not after.is_clean:
            before = self._runs.of(Patch(), purpose, on_cpu=True)
            if objection := proof.cpu_objection(before, after, best.steps, best.last):
                return objection
        if not (steps := best.steps[settled:]):
            return None
        before = self._runs.of(baseline, purpose, on_cpu=True)
        weighing = references.weigh(before, after, steps, partial(self._runs.repeat, baseline, on_cpu=True))
        self._is_same_on_cpu = bool(weighing.extent)
        # Without a result to compare here, the comparison on the GPU stands.
        objections = () if weighing.excuse else weighing.objections
        return next((replace(each, reason=f"on the CPU {each.reason}") for each in objections), None)
