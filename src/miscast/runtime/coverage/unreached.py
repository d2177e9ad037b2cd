"""Adds up the lines that the processes of a run reached, and finds the tensor code that none of them did."""

import linecache
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING
from zlib import crc32

from miscast.frameworks.common import collector
from miscast.model.places import Span
from miscast.runtime.records.events import Blind, Event, Ran, Traced
from miscast.runtime.records.journal import GAP

if TYPE_CHECKING:
    from miscast.source.files import SourceFile


def checksum(path: str) -> int:
    return crc32("".join(linecache.getlines(path)).encode(errors="replace"))


@collector.paused()  # a large project's trees have a million nodes, and no cycle
def unreached(
    events: Sequence[Event], frameworks: Collection[str], patched: Mapping[str, "SourceFile"] | None = None
) -> tuple[Span, ...]:
    """In the order in which the files began to run. A file whose text is not the one that ran is left out."""
    if not _were_followed(events):
        return ()
    from miscast.source.files import source_file
    from miscast.source.gaps import gaps
    from miscast.source.tensor_code import TensorCode

    traced, patched = [event for event in events if isinstance(event, Traced)], patched or {}
    changed = {each.path for each in traced if each.checksum not in (None, checksum(each.path))} - patched.keys()
    files = {each.path: patched.get(each.path) or source_file(each.path) for each in traced if each.path not in changed}
    ran = lines_that_ran(events, files.values(), frameworks) or {}
    tensor_code = TensorCode(files.values())
    return tuple(span for path, file in files.items() for span in gaps(file, ran[path], tensor_code))


def lines_that_ran(
    events: Sequence[Event], sources: Collection["SourceFile"], frameworks: Collection[str]
) -> dict[str, set[int]] | None:
    """For each of the sources, the lines that ran or may have. None if that is not known."""
    if not _were_followed(events):
        return None
    from miscast.source.untraceable import untraceable_lines

    files = {file.path: file for file in sources}
    ran: dict[str, set[int]] = {path: set() for path in files}
    for event in events:
        if isinstance(event, Ran) and event.path in files:
            ran[event.path].update(range(event.line, event.end_line + 1))
        elif isinstance(event, Traced) and event.path in files:
            for early in (each for each in files[event.path].tree.body if each.lineno <= event.ran_until):
                ran[event.path].update(range(early.lineno, (early.end_lineno or 0) + 1))
    for path, lines in untraceable_lines(sources, has_tensorflow="tensorflow" in frameworks):
        ran[path].update(lines)
    return ran


def _were_followed(events: Sequence[Event]) -> bool:
    return Traced in map(type, events) and Blind not in map(type, events) and GAP not in events
