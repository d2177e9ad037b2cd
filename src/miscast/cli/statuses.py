"""Exit statuses."""

from miscast.model.findings import Report

FAULTS = 1
USAGE = 2
INTERNAL = 3


def fails_strictly(report: Report) -> bool:
    may_not_fit = bool(report.card and report.fit and report.fit.fit != "fits")
    return may_not_fit or bool(report.unchecked) or any(finding.severity == "warning" for finding in report.findings)
