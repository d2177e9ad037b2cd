"""Lowers the grade of a candidate to what a whole run supports. The rule that gave it saw only one call."""

import ast

from miscast.fix import proof, references
from miscast.fix.trials import Trial
from miscast.model import dtypes, made_up
from miscast.model.findings import Finding, Fix, Grade
from miscast.source import definitions
from miscast.source.files import Code, code_at


def is_supported(trial: Trial, fault: Finding, fix: Fix) -> bool:
    """The fault and the fix are in the positions of the trial's text."""
    if fix.grade in (Grade.IF_SAME, Grade.KEEPS) and made_up.has(trial.report, made_up.VALUES):
        return False
    if fix.grade is Grade.IF_SAME and not _can_be_compared(trial, fault):
        return False
    if not fault.repaired:
        return True
    return not _spoils_a_later_batch(trial, fault, fix) and not _may_truncate_unseen_batches(trial, fault)


def _can_be_compared(trial: Trial, fault: Finding) -> bool:
    """After a part of the program, what the edit does to the rest would go unseen. Another edit is then better."""
    is_whole = references.is_whole(trial) and not trial.report.unreached and trial.report.outcome != "stopped"
    return is_whole or (fault.repaired and not any(other.grade > Grade.IF_SAME for other in fault.fixes))


def _spoils_a_later_batch(trial: Trial, fault: Finding, fix: Fix) -> bool:
    def call(finding: Finding) -> tuple[object, ...]:
        return finding.rule, finding.location, finding.got, finding.wanted

    refused = (later for later in trial.unrepaired if call(later) == call(fault) or proof.same_cause(later, fault))
    return any(
        fix.edits not in {each.edits for each in later.fixes if each.grade is not Grade.UNSAFE} for later in refused
    )


def _may_truncate_unseen_batches(trial: Trial, fault: Finding) -> bool:
    """Whether floats were whole numbers only as far as the run got before something else stopped it."""
    if not (dtypes.is_float(fault.got or "") and dtypes.is_integer(fault.wanted or "")):
        return False
    calls = [code for span in trial.patch.original_finding(fault).stack if (code := code_at(span))]
    if references.is_whole(trial):  # though a limit may have cut it short
        return any(_has_an_unreached_source(trial, call) for call in calls)
    loops = [outer.span for call in calls for outer in call.ancestors() if isinstance(outer.node, ast.For | ast.While)]
    stops = proof.stop_of(trial)
    return any(stop.file == loop.file and loop.line <= stop.line <= loop.end_line for stop in stops for loop in loops)


def _has_an_unreached_source(trial: Trial, call: Code) -> bool:
    """Whether a branch that a shortened run never took gives another value to one of the call's variables."""
    gaps = [trial.patch.original_span(span) for span in trial.report.unreached]
    scope = call.scope
    names = {each.text for each in call.walk() if isinstance(each.node, ast.Name)} if gaps else set()
    targets = (binding.target.span for name in names for binding in definitions.bindings_in(scope, name))
    earlier = [target for target in targets if target < call.span]
    return any(gap.file == at.file and gap.line <= at.line <= gap.end_line for gap in gaps for at in earlier)
