"""Which parts of a patched program ran."""

import ast
import io
import os
from collections.abc import Iterator, Sequence

from miscast.fix.patch import Patch, PatchedFile
from miscast.model.findings import Report
from miscast.model.places import Span
from miscast.runtime.coverage import unreached
from miscast.runtime.records.events import Cut, Event, Traced
from miscast.source.files import SourceFile, source_file


def idle_edits(patch: Patch, events: Sequence[Event], report: Report) -> tuple[Span, ...]:
    """The places in the original files whose new text never ran. None where the lines could not be followed."""
    sources = _sources(patch, events)
    ran = unreached.lines_that_ran(events, sources.values(), report.versions)
    if ran is None:
        return ()
    files = {file.path: file for file in patch.files}
    return tuple(
        span for path, source in sources.items() for span in _idle(files[os.path.realpath(path)], source, ran[path])
    )


def lines(patch: Patch, events: Sequence[Event], report: Report) -> dict[str, frozenset[int]]:
    """Those of the original files that ran. None of them where the lines could not be followed."""
    sources = {event.path: source_file(event.path) for event in events if isinstance(event, Traced)}
    ran = unreached.lines_that_ran(events, (sources | _sources(patch, events)).values(), report.versions) or {}
    return {
        path: frozenset(patch.original_span(Span(path, line, 1, line, 1)).line for line in numbers)
        for path, numbers in ran.items()
    }


def never_reached(patch: Patch, events: Sequence[Event], report: Report) -> tuple[Span, ...]:
    """As `Report.unreached`, which leaves out the files whose text on disk is not the one that ran."""
    if not patch.files or report.outcome not in ("finished", "stopped") or Cut not in map(type, events):
        return report.unreached
    return unreached.unreached(events, report.versions, _sources(patch, events))


def _sources(patch: Patch, events: Sequence[Event]) -> dict[str, SourceFile]:
    """The patched text, by the path that the run knew each file by."""
    names = {os.path.realpath(event.path): event.path for event in events if isinstance(event, Traced)}
    texts = {names.get(file.path, file.path): file.source.text for file in patch.files}
    return {path: SourceFile(path, tuple(io.StringIO(text, newline=None))) for path, text in texts.items()}


def _idle(file: PatchedFile, source: SourceFile, ran: set[int]) -> Iterator[Span]:
    statements = [node for node in ast.walk(source.tree) if isinstance(node, ast.stmt)]
    for edit, line in zip(file.source.as_edits(source.path), file.source.first_new_lines(), strict=True):
        extents = (range(each.lineno, (each.end_lineno or 0) + 1) for each in statements)
        around = [lines for lines in extents if line in lines]
        if around and ran.isdisjoint(around[-1]) and (edit.text.strip() or edit.span.line == edit.span.end_line):
            yield edit.span
