"""Evidence that a fault is only the symptom of another slip.

The reference has that slip too, so a patch that matches it would turn a crash into a wrong result.
"""

import ast
from collections.abc import Sequence
from functools import partial

from miscast.fix import references
from miscast.fix.comparison import Comparison
from miscast.fix.proof import Objection, Progress, Step, faults_of, same_origin
from miscast.fix.runs import Runs
from miscast.fix.trials import Trial
from miscast.model import dtypes
from miscast.model.findings import Finding
from miscast.model.places import Span
from miscast.source import downstream
from miscast.source.edits import EditError
from miscast.source.files import code_at
from miscast.source.flow import Hop
from miscast.source.index import Index
from miscast.source.syntax import callee_name, receiver
from miscast.source.upstream import Sources


def remaining_warnings(after: Trial, steps: Sequence[Step]) -> list[Objection]:
    """The error is all that keeps the program from going on with values that the same dtype has already damaged."""
    warnings = [each for each in faults_of(after) if (each.kind, each.severity) == ("dtype", "warning")]
    return [
        Objection(f"it would let spoiled values through, since {warning.message}", (step,), warning)
        for step in steps
        for warning in warnings
        if _has_spoiled(warning, step.fault)
    ]


def slip_behind(best: Progress, step: Step) -> str | None:
    """What a run noticed about the call that failed, or about the layer that was at fault."""
    places = (step.fault.location, step.fault.origin)
    slips = (slip for trial in best.trials for slip in trial.results.slips)
    found = next(
        (slip for slip in slips if any(_covers(each, place) for each in slip.places for place in places)), None
    )
    return f"it would hide that {found.description}" if found else None


def loss_behind(best: Progress, step: Step, runs: Runs) -> str | None:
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
        patch = runs.edited(before.patch, fault.early_cast)
    except EditError:  # as for a file that may not be edited
        return None
    early = runs.of(patch, f"checking that nothing was lost in {fault.got} before the fault")
    change = references.loss_before(before, early, fault.got or "", partial(runs.repeat, before.patch))
    return change and f"it would hide what {fault.got} has already lost. As a float from the start {change}"


def stale_copy(best: Progress, on_cpu: Trial, runs: Runs) -> Objection | None:
    """A move copies, and so parts tensors that share their memory on the CPU. The reference has the same copies."""
    if not best.last.report.virtual:
        return None  # a real GPU draws other random numbers
    if (apart := Comparison(on_cpu.results, best.last.results).first_apart()) is None:
        return None
    moves = [(step, at) for step in best.steps if step.fault.kind == "device" and (at := step.fault.location)]
    if apart.channel == "call":
        what, there = "call", tuple(step for step, at in moves if (at.file, at.line) == (apart.file, apart.line))
    else:  # a write can be right, and fail to reach the tensor that it was meant for
        what, there = "program", tuple(step for step, at in moves if _writes_to_a_slice(at))
    if not there or Comparison(on_cpu.results, runs.repeat(on_cpu.patch, on_cpu=True).results).of_values():
        return None
    reason = "gives other values than on the CPU, as when a move has parted two tensors that shared memory"
    return Objection(f"the {what} {reason}", there)


def _writes_to_a_slice(place: Span) -> bool:
    """Whether the call changes a variable in place that was cut from another tensor."""
    if (call := code_at(place)) is None:
        return False
    is_in_place = (callee_name(call.node) or "").endswith("_")
    target = (
        call.at(call.node.target) if isinstance(call.node, ast.AugAssign) else receiver(call) if is_in_place else None
    )

    def copies(hop: Hop) -> bool:
        return isinstance(hop.code.node, ast.BinOp | ast.Call) and not downstream.may_share(hop.code)

    hops = Sources(Index([call.file])).back_from(target, stop=copies) if target else ()
    picks = (hop.code.node.slice for hop in hops if isinstance(hop.code.node, ast.Subscript) and hop.code != target)
    return any(isinstance(each, ast.Slice) for pick in picks for each in ast.walk(pick))


def _has_spoiled(warning: Finding, fault: Finding) -> bool:
    if (fault.kind, fault.severity) != ("dtype", "error") or fault.origin is None:
        return False
    return same_origin(warning, fault) or (warning.got == fault.got and not dtypes.is_float(fault.got or ""))


def _covers(lines: Span, place: Span | None) -> bool:
    return place is not None and place.file == lines.file and lines.line <= place.line <= lines.end_line
