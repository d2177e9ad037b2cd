"""The report of a search: every fault that it met, in the original files' positions, with what became of its edits."""

from dataclasses import replace

from miscast.fix.candidates import Candidates
from miscast.fix.proof import Progress, faults_of, identity, same_cause
from miscast.model.findings import Finding, Note, Report


def report_of(best: Progress, candidates: Candidates) -> Report:
    last, back = best.last.report, best.last.patch.original_span
    proven = {identity(step.fault): replace(step.fix, proven=True) for step in best.steps}
    remaining = [best.last.patch.original_finding(finding) for finding in last.findings]
    findings: dict[tuple[object, ...], Finding] = {}
    for fault in (fault for trial in best.trials for fault in faults_of(trial)):
        key = identity(fault)
        if key in proven:
            cured, left = _cured(fault), candidates.left_as_it_was.get(key)
            warned = [Note("no run reached this, so the edit was kept away from it", left)] if left else []
            findings.setdefault(key, replace(cured, fixes=(proven[key],), notes=(*cured.notes, *warned)))
        elif not any(same_cause(fault, other) for other in remaining):
            findings.setdefault(key, replace(_cured(fault), fixes=(), advice=None))
        elif any(key == identity(other) for other in remaining):
            findings.setdefault(key, fault)
    findings.update({identity(finding): _with_rejections(finding, candidates) for finding in remaining})
    faults = {fault.message: fault for trial in best.trials for fault in trial.report.internal_errors}
    return replace(
        last,
        findings=tuple(replace(finding, repaired=False) for finding in findings.values()),
        unreached=tuple(map(back, last.unreached)),
        unchecked=tuple(replace(item, location=item.location and back(item.location)) for item in last.unchecked),
        internal_errors=tuple(faults.values()),
    )


def _with_rejections(finding: Finding, candidates: Candidates) -> Finding:
    reasons = {fix: candidates.why_dropped(finding, fix) for fix in finding.fixes}
    notes = [Note(f'"{fix.summary}" was dropped: {reason}') for fix, reason in reasons.items() if reason]
    untried = tuple(fix for fix, reason in reasons.items() if not reason)
    return replace(finding, fixes=untried, notes=(*finding.notes, *dict.fromkeys(notes)))


def _cured(fault: Finding) -> Finding:
    """That a trial could not go on past the fault no longer matters, and would read as if the patch had failed."""
    notes = tuple(note for note in fault.notes if not note.is_refusal)
    return replace(fault, notes=notes, fixed=True)
