"""Turns a position in running code into a span of source text."""

import linecache
from itertools import islice
from typing import Any

from miscast.model.places import Span
from miscast.source.cells import joined
from miscast.source.generated import GENERATED
from miscast.source.ownership import absolute_path
from miscast.source.sites import Site


def span_of(site: Site) -> Span:
    """The instruction's own range, from the code object's position table."""
    code = site.code
    first, last, start, end = next(islice(code.co_positions(), max(site.offset, 0) // 2, None))
    first = first or code.co_firstlineno
    last = last or first
    if (generated := GENERATED.get(code.co_filename)) is not None:
        return joined(generated.resolve((first, start or 0, last, end or 0)))
    path = absolute_path(code.co_filename)
    function = "" if code.co_qualname == "<module>" else code.co_qualname
    return joined(Span(path, first, _column(path, first, start or 0), last, _column(path, last, end), function))


def stack_of(site: Site | None) -> tuple[Span, ...]:
    """The site and its callers, innermost first."""
    spans = []
    while site is not None:
        spans.append(span_of(site))
        site = site.caller
    return tuple(spans)


def line_of(frame: Any) -> Span:
    """For an entry of a recorded stack, such as a `FrameSummary`, whose columns may not be known."""
    text = linecache.getline(frame.filename, frame.lineno).rstrip()
    indent = len(text) - len(text.lstrip())
    return Span(absolute_path(frame.filename), frame.lineno, indent + 1, frame.lineno, len(text) + 1, frame.name)


def _column(path: str, line: int, byte_offset: int | None) -> int:
    text = linecache.getline(path, line).rstrip("\n")
    return len(text.encode()[:byte_offset].decode(errors="ignore")) + 1
