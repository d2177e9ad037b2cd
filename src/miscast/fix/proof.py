"""Compares a trial of a patch with the trial before it. All positions are first taken back to the original files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from miscast.fix.patch import Patch
from miscast.fix.trials import Trial
from miscast.model import dtypes
from miscast.model.findings import Finding, Fix
from miscast.model.places import Span
from miscast.source.edits import touch

_GPU = re.compile(r"\b(cuda|gpus?|mps|nccl|nvidia)\b", re.IGNORECASE)
_OF_THE_SURROUNDINGS = re.compile(r"(FileNotFound|Permission|OS|Import|ModuleNotFound|EOF|URL|HTTP|Connection\w*)Error")


@dataclass(frozen=True)
class Step:
    """A candidate fix for a fault."""

    fault: Finding  # in the original files' positions
    fix: Fix  # likewise
    current: Fix  # the same fix, in the positions of the text that it is applied to


@dataclass(frozen=True)
class Objection:
    reason: str
    suspects: tuple[Step, ...] = ()  # empty when it could be any of them
    fault: Finding | None = None  # a new fault, which a further fix may remove


@dataclass(frozen=True)
class Weighing:
    """What came of one comparison."""

    objections: tuple[Objection, ...] = ()
    extent: str = ""  # what was the same
    excuse: str = ""  # why nothing could be compared
    is_partial: bool = False  # the reference stopped before its end


@dataclass(frozen=True)
class Progress:
    trials: tuple[Trial, ...]  # from the unpatched program to the best so far
    steps: tuple[Step, ...] = ()
    weighings: tuple[Weighing, ...] = ()
    # The patch up to the last edit that is meant to change results, and how many steps that is. The rest must not.
    baseline: tuple[Patch, int] = (Patch(), 0)

    @property
    def last(self) -> Trial:
        return self.trials[-1]


def faults_of(trial: Trial) -> list[Finding]:
    return [trial.patch.original_finding(fault) for fault in trial.faults]


def identity(fault: Finding) -> tuple[object, ...]:
    """What stays the same while the text around a fault is edited."""
    return (fault.rule, fault.severity, fault.location, _start(fault.origin), fault.got, fault.wanted)


def same_cause(first: Finding, second: Finding) -> bool:
    """One cause is reported where it strikes first, and that moves as the places before it are fixed."""
    alike = (first.rule, first.severity, first.got) == (second.rule, second.severity, second.got)
    return identity(first) == identity(second) or (alike and same_origin(first, second))


def same_origin(first: Finding, second: Finding) -> bool:
    return first.origin is not None and _start(first.origin) == _start(second.origin)


def objections(before: Trial, after: Trial, steps: Sequence[Step]) -> list[Objection]:
    """Why `after` does not prove the steps. Empty if it does."""
    if after.timeout:  # a fault that it did not show may only not have been reached
        return [_hang(after)]
    known, faults = faults_of(before), faults_of(after)
    remaining = {identity(fault) for fault in faults}
    found = [Objection("the fault was still there", (step,)) for step in steps if identity(step.fault) in remaining]
    for fault in faults:
        if not any(same_cause(fault, other) for other in known):
            failing = fault.location if fault.severity == "error" else None
            suspects = _suspects(steps, [fault.location, fault.origin], failing)
            if suspects or not _was_hidden(fault, before, after):
                curable = None if any(_sends_back(fault, step) for step in suspects) else fault
                found.append(Objection(f"it led to another fault: {fault.message}", suspects, curable))
    if setback := _setback(before, after, steps):
        found.append(setback)
    return found or _untried(after, steps)


def contradiction(last: Trial, steps: Sequence[Step]) -> Objection | None:
    """A cast down may have gone the wrong way, if an error remains that wants the higher precision back."""
    errors = {(fault.wanted, fault.got) for fault in last.faults if fault.severity == "error"}
    for step in steps:
        got, wanted = step.fault.got or "", step.fault.wanted or ""
        if (got, wanted) in errors and step.fault.kind == "dtype" and dtypes.is_narrower_float(wanted, got):
            return Objection(f"an error remains that needs {got}", (step,))
    return None


def _sends_back(fault: Finding, step: Step) -> bool:
    """Whether curing the new fault would only return what the step moved."""
    return fault.kind == "device" and (fault.location, fault.wanted) == (step.fault.location, step.fault.got)


def _untried(after: Trial, steps: Sequence[Step]) -> list[Objection]:
    """If another fault stopped the run on the way to an edit, a fix for that one may yet let it run."""
    stopping = after.patch.original_finding(after.unrepaired[-1]) if after.unrepaired else None
    idle = (step for step in steps if any(touch(span, edit.span) for span in after.idle for edit in step.fix.edits))
    return [Objection("the edited code never ran", (step,), stopping) for step in idle]


def demands_gpu(trial: Trial, steps: Sequence[Step]) -> bool:
    """Whether a run on the CPU failed for want of a GPU, plainly through no doing of the patch."""
    edits = [edit for step in steps for edit in step.fix.edits]
    return (
        trial.failed_otherwise
        and trial.crash is not None
        and _GPU.search(trial.crash.summary) is not None
        and not any(_GPU.search(edit.text) for edit in edits)
        and not any(_share_a_line(span, edit.span) for span in stop_of(trial) for edit in edits)
    )


def cpu_objection(before: Trial, after: Trial, steps: Sequence[Step], proven: Trial) -> Objection | None:
    """Both trials ran on the CPU. `proven` is the patched program on the GPU."""
    known = faults_of(before) + faults_of(proven)
    if before.failed_otherwise and not _same_stop(before, proven):
        return None  # the program asks for a GPU by name, and never ran on a CPU
    for fault in faults_of(after):
        if fault.severity == "error" and not any(same_cause(fault, other) for other in known):
            suspects = _suspects(steps, [fault.location, fault.origin], fault.location)
            if suspects or not _was_hidden(fault, before, after):
                return Objection(f"on the CPU it led to another fault: {fault.message}", suspects)
    if not _same_stop(after, proven) and (setback := _setback(before, after, steps)):
        return Objection(f"on the CPU {setback.reason}", setback.suspects)
    return None


def _setback(before: Trial, after: Trial, steps: Sequence[Step]) -> Objection | None:
    """An objection unless the patched program gets at least as far."""
    if after.status == 0 or _same_stop(before, after):
        return None
    if after.timeout:
        return _hang(after)
    stack = stop_of(after)
    suspects = _suspects(steps, stack[:1], stack[0] if stack else None)
    if before.status != 0 and not suspects and _went_further(before, after) and not _may_be_moved_crash(after):
        return None
    summary = after.crash.summary.strip().partition("\n")[0] if after.crash else f"exit status {after.status}"
    fault = after.patch.original_finding(after.unrepaired[-1]) if after.unrepaired else None
    return Objection(f"the program then failed with {summary.removesuffix(':')}", suspects, fault)


def _may_be_moved_crash(trial: Trial) -> bool:
    """Whether the run ended in an error that no finding explains, and that an edit upstream could have caused."""
    if trial.crash is None or trial.unrepaired:
        return False
    return not _OF_THE_SURROUNDINGS.match(trial.crash.summary)


def _hang(trial: Trial) -> Objection:
    return Objection(f"the program then did not finish within {trial.timeout:.0f} s")


def _was_hidden(fault: Finding, before: Trial, after: Trial) -> bool:
    """Whether the fault lies past the point where the earlier run stopped, and so was there all along."""
    was_cut_short = before.status != 0 or bool(before.unrepaired)
    return was_cut_short and not _same_stop(before, after) and not _comes_before(fault.stack, stop_of(before))


def stop_of(trial: Trial) -> list[Span]:
    """The user's frames where the run ended, innermost first."""
    stopping = trial.unrepaired
    stack = trial.crash.stack if trial.crash else ()
    if stopping and stopping[-1].stack and stopping[-1].stack[0] not in stack:
        stack = (*stopping[-1].stack, *stack)  # it was raised in another process
    return [trial.patch.original_span(span) for span in stack]


def _same_stop(before: Trial, after: Trial) -> bool:
    def signature(trial: Trial) -> tuple[object, ...]:
        kind = trial.crash.summary.partition(":")[0] if trial.crash else None
        stopping = {identity(trial.patch.original_finding(fault)) for fault in trial.unrepaired}
        return trial.status, kind, stopping, [(span.file, span.line) for span in stop_of(trial)]

    return signature(before) == signature(after)


def _went_further(before: Trial, after: Trial) -> bool:
    """Judged by how much each run did, and then by where it stopped."""
    if after.progress != before.progress:
        return after.progress > before.progress
    repaired = [fault for fault in faults_of(before) if fault.repaired]
    stopping = [after.patch.original_finding(fault) for fault in after.unrepaired]
    if any(same_cause(fault, earlier) for fault in stopping for earlier in repaired):
        return True  # at a later batch, since the run before got past the same fault
    if after.crash is None and before.crash is not None:
        return after.status > 0  # the program chose its own status, and was not killed
    return _comes_before(stop_of(before), stop_of(after))


def _comes_before(first: Sequence[Span], second: Sequence[Span]) -> bool:
    """Compares two call stacks at the outermost frame in which they are on different lines."""
    for one, other in zip(reversed(first), reversed(second), strict=False):
        if (one.file, one.function) != (other.file, other.function):
            return False
        if one.line != other.line:
            return one.line < other.line
    return False


def _suspects(steps: Sequence[Step], places: Sequence[Span | None], failing: Span | None) -> tuple[Step, ...]:
    """The steps that edited one of the places, or whose statement is failing again."""

    def is_suspect(step: Step) -> bool:
        if any(place and touch(place, edit.span) for place in places for edit in step.fix.edits):
            return True
        return bool(failing and step.fault.location and _share_a_line(failing, step.fault.location))

    return tuple(filter(is_suspect, steps))


def _share_a_line(first: Span, second: Span) -> bool:
    return first.file == second.file and first.line <= second.end_line and second.line <= first.end_line


def _start(span: Span | None) -> tuple[str, int, int] | None:
    return (span.file, span.line, span.column) if span else None
