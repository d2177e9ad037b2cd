"""Holds a patched run to its reference: the run before it, which converts each operand where it is used."""

from collections.abc import Callable, Sequence

from miscast.fix.comparison import Comparison, Difference, Line
from miscast.fix.proof import Objection, Step, Weighing
from miscast.fix.trials import Trial
from miscast.model import made_up
from miscast.model.findings import Grade

UNSTEADY = "two runs of the reference disagree with each other"
NO_VALUES = "a dry run has no real values"


def is_whole(trial: Trial) -> bool:
    """Whether the run got to its end, and so shows all that the program computes."""
    return trial.crash is None and not trial.unrepaired and not trial.timeout


def weigh(before: Trial, after: Trial, steps: Sequence[Step], repeat: Callable[[], Trial]) -> Weighing:
    """`repeat` runs the reference a second time, which is needed only when the results differ."""
    comparison = _comparison(before, after, steps)
    if twice := comparison.of_updates():
        return Weighing((Objection(twice.reason),))
    if any(step.fix.grade is Grade.UNSAFE for step in steps):
        return Weighing(excuse="an edit is meant to change the results")
    if any(step.fix.grade is Grade.RESTORES for step in steps):
        return Weighing(excuse="the source shows that an edit keeps what the reference loses")
    if any(step.fix.grade is Grade.TRAINS for step in steps) and comparison.may_train_more():
        return Weighing(excuse="layers that were left out are now trained")
    inexact = tuple(step for step in steps if step.fix.grade is not Grade.EXACT)
    if any(made_up.has(trial.report, made_up.VALUES) for trial in (before, after)):
        return _only_exact(inexact, NO_VALUES)
    may_print_otherwise = all(step.fix.grade in (Grade.EXACT, Grade.TRAINS) for step in steps)  # devices, or counts
    moves = tuple(step for step in inexact if step.fault.kind == "device")
    if moves and (difference := comparison.of_memory()):
        return Weighing((Objection(difference.reason, moves),))
    difference = comparison.of_values()
    if difference or (not may_print_otherwise and comparison.of_output()):
        again = repeat().results
        if Comparison(before.results, again, is_whole=comparison.is_whole).of_values():
            return _only_exact(inexact, UNSTEADY)
        if difference := difference or comparison.of_output(again):
            return Weighing((Objection(difference.reason, _suspects(inexact, difference)),))
    if extent := comparison.extent():
        return Weighing(extent=extent, is_partial=not comparison.is_whole)
    excuse = "the program gives no result" if comparison.is_whole else "the reference stops before its first result"
    unshown = (step for step in steps if step.fix.grade is Grade.IF_SAME)
    return Weighing(
        tuple(Objection("the program gives no result to compare", (step,)) for step in unshown), excuse=excuse
    )


def loss_before(reference: Trial, early: Trial, dtype: str, repeat: Callable[[], Trial]) -> str | None:
    """What changes if a value is a float from the start. Nothing is known if the program cannot take one there."""
    if not is_whole(early):
        return None
    comparison = Comparison(reference.results, early.results, ("float32", dtype), is_whole=False)
    difference = comparison.of_values()
    is_steady = difference and not Comparison(reference.results, repeat().results, is_whole=False).of_values()
    return difference.reason if difference and is_steady else None


def in_words(weighings: Sequence[Weighing], is_same_on_cpu: bool) -> str:
    """One line for all the comparisons that a patch went through."""
    last = next((each for each in reversed(weighings) if each.extent), None)
    excuses = ", or ".join(dict.fromkeys(each.excuse for each in weighings if each.excuse))
    if last is not None:
        more = ", up to where it stops" if last.is_partial else ", and unchanged on the CPU" * is_same_on_cpu
        return f"same {last.extent} as the reference{more}" + f"; not compared where {excuses}" * bool(excuses)
    if is_same_on_cpu:
        return f"same results on the CPU as before; not compared on the GPU, because {excuses}"
    return excuses and f"results were not compared, because {excuses}"


def _comparison(before: Trial, after: Trial, steps: Sequence[Step]) -> Comparison:
    faults = [step.fault for step in steps if step.fault.kind != "device"]
    computed_in = {name for fault in faults for name in (fault.got, fault.wanted) if name}
    lines = {line for step in steps for line in _lines_of(step)}
    # An edit that reaches other readers has to leave them exactly as they were, if another edit would.
    has_alternative = any(
        step.fix.grade is Grade.IF_SAME and any(fix.grade is Grade.EXACT for fix in step.fault.fixes) for step in steps
    )
    return Comparison(before.results, after.results, computed_in, lines, is_whole(before), has_alternative)


def _only_exact(inexact: Sequence[Step], excuse: str) -> Weighing:
    """A fault that has no repair has no edit that equals one, and never had a reference to lose."""
    reason = f"{excuse}, so only an edit at the point of use can be trusted"
    return Weighing(tuple(Objection(reason, (step,)) for step in inexact if step.fault.repaired), excuse=excuse)


def _suspects(inexact: tuple[Step, ...], difference: Difference) -> tuple[Step, ...]:
    """All was the same up to the difference, so if that is at a repaired call, its own edit is the likely cause."""
    there = tuple(
        step for step in inexact if (at := step.fault.location) is not None and (at.file, at.line) == difference.line
    )
    return there or inexact


def _lines_of(step: Step) -> list[Line]:
    spans = [*step.fault.stack, *(edit.span for edit in step.fix.edits)]
    return [(span.file, line) for span in spans for line in range(span.line, span.end_line + 1)]
