"""The report for people to read."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import TypeVar

from miscast.model.cards import CARDS
from miscast.model.findings import Finding, Grade, Label, Note, Report
from miscast.model.places import Span
from miscast.report import memory_lines
from miscast.report.paths import by_cell, shown_path, shown_place
from miscast.report.styled import Line
from miscast.source.cells import in_cell

COLOURS = {"error": "bold red", "warning": "bold yellow", "note": "bold cyan"}
_FIT_COLOURS = {"fits": "bold green", "close": "bold yellow", "does not fit": "bold red", "unknown": ""}
MAX_CALLERS = 4
MAX_LISTED_FILES = 5
MAX_LISTED_GAPS = 8
MAX_MESSAGE = 240

Item = TypeVar("Item")


def render(report: Report, start: str, closing: str = "") -> list[Line]:
    """`closing` is a sentence for the end of the summary line."""
    blocks = [render_finding(finding, start) for finding in report.findings]
    for item in report.unchecked:
        place = [_arrow(item.location, start, 2)] if item.location else []
        blocks.append([[("unchecked", COLOURS["warning"]), (f": {item.message}", "bold")], *place])
    for fault in report.internal_errors:
        heading: Line = [("internal error", COLOURS["error"]), (": this is a fault in miscast, not in the program", "")]
        blocks.append([heading, *([(line, "dim")] for line in (fault.traceback or fault.message).splitlines())])
    lines = [line for block in blocks for line in [*block, []]]
    return [*lines, *gaps(report, start), *epilogue(report, start), summary(report, closing)]


def epilogue(report: Report, start: str) -> list[Line]:
    """Where the last line gives a verdict on memory, the words on how the run ended have a line of their own."""
    ending = [" ".join(["miscast:", *report.ending])] if report.fit and report.ending else []
    return [*_files(report, start), *([(text, "")] for text in ending), *memory_lines.render(report)]


def render_finding(finding: Finding, start: str) -> list[Line]:
    finding = by_cell(finding)
    colour = COLOURS[finding.severity]
    gutter = _gutter(finding)
    lines: list[Line] = [[(f"{finding.severity}[{finding.rule}]", colour), (f": {finding.message}", "bold")]]
    lines += _labels(finding, start, gutter)
    for note in finding.notes:
        lines += _note(note, finding, start, gutter)
    lines += _help(finding, start, gutter)
    return lines + [[(f"{'':>{gutter}} = {text}", "dim")] for text in _footnotes(finding, start)]


def counted(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{'' if count == 1 else plural}"


def _gutter(finding: Finding) -> int:
    spans = [finding.location, *(label.span for label in finding.labels), *(note.span for note in finding.notes)]
    spans += [edit.span for edit in finding.best_fix.edits] if finding.best_fix else []
    return max([2, *(len(str(span.end_line)) for span in spans if span)])


def _arrow(span: Span, start: str, gutter: int) -> Line:
    function = f" in {span.function}" if span.function else ""
    return [(f"{'':>{gutter}}--> ", "bold blue"), (shown_place(span, start) + function, "")]


def _by_file(items: Iterable[Item], span_of: Callable[[Item], Span]) -> dict[str, list[Item]]:
    groups: dict[str, list[Item]] = {}
    for item in items:
        groups.setdefault(span_of(item).file, []).append(item)
    return groups


def _labels(finding: Finding, start: str, gutter: int) -> list[Line]:
    from miscast.report.excerpts import labelled

    location, colour = finding.location, COLOURS[finding.severity]
    groups = _by_file(finding.labels, lambda label: label.span)
    lines = []
    if location:
        lines.append(_arrow(location, start, gutter))
        labels = groups.pop(location.file, [])
        if labels or finding.severity != "note":
            lines += labelled(labels or [Label(location, "", primary=True)], gutter, colour, location)
    for labels in groups.values():
        lines += [_arrow(labels[0].span, start, gutter), *labelled(labels, gutter, colour)]
    return lines


def _note(note: Note, finding: Finding, start: str, gutter: int) -> list[Line]:
    from miscast.report.excerpts import labelled

    text, *rows = note.text.split("\n") if finding.kind == "memory" else [note.text]
    lines: list[Line] = [[("note", COLOURS["note"]), (f": {text}", "")], *([(f"      {row}", "")] for row in rows)]
    if note.span:
        lines.append(_arrow(note.span, start, gutter))
        if not _is_shown_elsewhere(note.span, finding):
            lines += labelled([Label(note.span, "")], gutter, "")
    return lines


def _is_shown_elsewhere(span: Span, finding: Finding) -> bool:
    """Whether the labels underline this very span, or the help that follows at once quotes its line."""
    edits = finding.best_fix.edits if finding.best_fix and span == finding.notes[-1].span else ()
    is_quoted = any((edit.span.file, edit.span.line) == (span.file, span.line) for edit in edits)
    return is_quoted or any(label.span == span for label in finding.labels)


def _help(finding: Finding, start: str, gutter: int) -> list[Line]:
    from miscast.report.excerpts import changed

    fix = finding.best_fix
    lines: list[Line] = []
    if fix:
        grade = "" if fix.safe else " (may change the meaning; `miscast fix` needs --unsafe)"
        if fix.grade is Grade.IF_SAME:
            grade = " (`miscast fix` checks that this keeps the results)"
        if fix.proven:
            grade = " (proven)" if fix.safe else " (runs, but may change the meaning)"
        lines.append([("help", "bold green"), (f": {fix.summary}", ""), (grade, "dim")])
        last_shown = [finding.location, *(note.span for note in finding.notes)]
        current = next((span.file for span in reversed(last_shown) if span), None)
        for file, edits in _by_file(fix.edits, lambda edit: edit.span).items():
            if file != current:
                lines.append(_arrow(edits[0].span, start, gutter))
            lines += changed(edits, gutter)
            current = file
    if finding.advice and not (fix and (fix.safe or fix.summary == finding.advice)):
        helps = finding.advice.split("\n") if finding.kind == "memory" else [finding.advice]
        lines += ([("help", "bold green"), (f": {text}", "")] for text in helps)
    return lines


def _footnotes(finding: Finding, start: str) -> list[str]:
    notes = []
    # A comprehension or a lambda is a frame of its own on the line that holds it.
    outer = [span for inner, span in pairwise(finding.stack) if (inner.file, inner.line) != (span.file, span.line)]
    callers = [_caller(span, start) for span in outer]
    if len(callers) > MAX_CALLERS:
        callers[MAX_CALLERS - 1 : -1] = [f"({len(callers) - MAX_CALLERS} more)"]
    if callers and finding.severity != "note":
        notes.append("called from " + " < ".join(callers))
    if finding.framework_message and finding.framework_message.strip():
        message = " ".join(finding.framework_message.split())
        notes.append("raised as: " + (message if len(message) <= MAX_MESSAGE else message[:MAX_MESSAGE] + "..."))
    facts = [f"happened {finding.count:,} times"] if finding.count > 1 and finding.severity != "note" else []
    if finding.ranks:
        facts.append(f"on rank{'s' if len(finding.ranks) > 1 else ''} {', '.join(map(str, finding.ranks))}")
    if finding.fixed:
        facts.append("gone with the patch")
    elif finding.repaired:
        facts.append("the run went on as if there were room" if finding.kind == "memory" else "repaired in memory")
    return [*notes, *([", ".join(facts)] if facts else [])]


def _caller(span: Span, start: str) -> str:
    return f"{shown_path(span.file, start)}:{span.line}" + (f" in {span.function}" if span.function else "")


def gaps(report: Report, start: str) -> list[Line]:
    """The tensor code that never ran, with the places of one function, or of one file's top level, together."""
    groups: dict[tuple[str, str], list[Span]] = {}
    for span in map(in_cell, report.unreached):
        groups.setdefault((span.file, span.function), []).append(span)
    names = []
    shown = {file: shown_path(file, start) for file in {file for file, _ in groups}}
    for (file, function), spans in groups.items():
        lines = [f"{span.line}" + (f"-{span.end_line}" if span.end_line > span.line else "") for span in spans]
        place = f"{shown[file]}:{_listing(lines, MAX_LISTED_GAPS)}"
        names.append(f"`{function.replace('.<locals>', '')}` ({place})" if function else place)
    return [[("not reached", COLOURS["note"]), (f": {_listing(names, MAX_LISTED_GAPS, '; ')}", "")]] if names else []


def _files(report: Report, start: str) -> list[Line]:
    if report.kept_in:
        return [[(f"what the trial wrote is kept in {shown_path(report.kept_in, start)}", "")]]
    if not report.discarded_files:
        return []
    listed = _listing([shown_path(path, start) for path in report.discarded_files], MAX_LISTED_FILES)
    why = "a dry run's weights are made up" if report.dry else "--keep-outputs FOLDER keeps it"
    return [[(f"what the trial wrote was thrown away ({why}): {listed}", "")]]


def _listing(items: Sequence[str], limit: int, separator: str = ", ") -> str:
    return separator.join(items[:limit]) + (f" and {len(items) - limit:,} more" if len(items) > limit else "")


def summary(report: Report, closing: str) -> Line:
    severities = Counter(finding.severity for finding in report.findings)
    parts = [counted(severities[name], name) for name in ("error", "warning", "note") if severities[name]]
    if report.unchecked:
        parts.append(f"{len(report.unchecked):,} unchecked")
    if report.internal_errors:
        parts.append(counted(len(report.internal_errors), "internal error"))
    was_tried = report.outcome == "finished" or (report.outcome == "stopped" and report.steps)
    if parts and report.fit and was_tried and not (severities["error"] or report.internal_errors):
        parts.insert(0, "No error found")
    if parts:
        text = f"{', '.join(parts)}, {where(report) if report.device else ''}"
    elif report.ended_badly:
        text = f"miscast: the program was not checked to its end, {where(report) if report.device else ''}"
    else:
        text = f"miscast: no findings {where(report)}"
    headline = (text.rstrip(", ") + ".", "bold" if parts or report.ended_badly else "")
    if report.fit:
        return [headline, (f" {report.fit.sentence}", _FIT_COLOURS[report.fit.fit]), (f" {closing}".rstrip(), "")]
    return [headline, (" ".join(["", *report.ending, closing]).rstrip(), "")]


def where(report: Report) -> str:
    if report.device is None:
        return "" if report.findings or report.internal_errors else "(the program used no framework that miscast knows)"
    if report.virtual and report.card:
        return f"on a virtual {CARDS[report.card].title.partition(' ')[2] if report.card in CARDS else 'GPU'}"
    if report.virtual:
        return "on a virtual Apple GPU" if report.device == "mps" else "on a virtual GPU"
    return "on the CPU" if report.device == "cpu" else f"on {report.device}"
