"""The report for programs to read. docs/report-format.md describes it."""

import json
import sys
from typing import Any

from miscast import __version__
from miscast.model.findings import Finding, Report
from miscast.model.places import Span
from miscast.report import stored_format
from miscast.report.paths import shown_path
from miscast.source.cells import cell_of, in_cell

SCHEMA = 1
_ALWAYS_EMPTY = ("restored_files", "new_files", "lost_files")  # schema 1 keeps every field


def render(report: Report, start: str) -> str:
    return json.dumps(as_data(report, start), indent=2) + "\n"


def as_data(report: Report, start: str) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "versions": {"miscast": __version__, "python": sys.version.split()[0], **report.versions},
        "device": report.device,
        "virtual": report.virtual,
        "findings": [_finding(finding, start) for finding in report.findings],
        "unchecked": [{"message": item.message, "location": place(item.location, start)} for item in report.unchecked],
        "internal_errors": [{"message": item.message, "traceback": item.traceback} for item in report.internal_errors],
        "outcome": report.outcome,
        "ending": list(report.ending),
        "unreached": [place(span, start) for span in report.unreached],
        "memory": [{**gpu._asdict(), "parts": gpu.parts._asdict()} for gpu in report.memory],
        "fit": report.fit and report.fit.fit,
        "verdict": report.fit and report.fit.sentence,
        "card": report.card,
        "dry": report.dry,
        "steps": report.steps,
        "compared": report.compared,
        "discarded_files": [shown_path(path, start) for path in report.discarded_files],
        "kept_in": report.kept_in,
        **{name: [] for name in _ALWAYS_EMPTY},
        **({} if report.files is None else {"files": list(map(stored_format.as_data, report.files))}),
    }


def _finding(finding: Finding, start: str) -> dict[str, Any]:
    return {
        "rule": finding.rule,
        "kind": finding.kind,
        "severity": finding.severity,
        "message": finding.message,
        "location": place(finding.location, start),
        "origin": place(finding.origin, start),
        "got": finding.got,
        "wanted": finding.wanted,
        "count": finding.count,
        "ranks": list(finding.ranks),
        "repaired": finding.repaired,
        "fixed": finding.fixed,
        "labels": [
            {"location": place(label.span, start), "text": label.text, "primary": label.primary}
            for label in finding.labels
        ],
        "notes": [{"text": note.text, "location": place(note.span, start)} for note in finding.notes],
        "advice": finding.advice,
        "fix": _fix(finding, start),
        "stack": [place(span, start) for span in finding.stack],
        "framework_message": finding.framework_message,
    }


def _fix(finding: Finding, start: str) -> dict[str, Any] | None:
    fix = finding.best_fix
    if fix is None:
        return None
    edits = [{"location": place(edit.span, start), "text": edit.text} for edit in fix.edits]
    return {"summary": fix.summary, "edits": edits, "safe": fix.safe, "proven": fix.proven}


def place(span: Span | None, start: str) -> dict[str, Any] | None:
    if span is None:
        return None
    file, cell, span = span.file, cell_of(span), in_cell(span)
    return {
        "file": shown_path(file, start),
        **({"cell": cell.number} if cell else {}),
        "line": span.line,
        "column": span.column,
        "end_line": span.end_line,
        "end_column": span.end_column,
        "function": span.function or None,
    }
