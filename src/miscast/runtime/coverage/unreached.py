"""Adds up the lines that the processes of a run reached, and finds the tensor code that none of them did."""

import linecache
from collections import defaultdict
from collections.abc import Collection, Sequence
from zlib import crc32

from miscast.model.places import Span
from miscast.runtime.events import Blind, Event, Ran, Traced
from miscast.runtime.journal import GAP


def checksum(path: str) -> int:
    return crc32("".join(linecache.getlines(path)).encode(errors="replace"))


def unreached(events: Sequence[Event], frameworks: Collection[str]) -> tuple[Span, ...]:
    """In the order in which the files began to run. A file whose text is not the one that ran is left out."""
    traced = [event for event in events if isinstance(event, Traced)]
    if not traced or Blind() in events or GAP in events:
        return ()
    from miscast.source.files import source_file
    from miscast.source.gaps import gaps
    from miscast.source.tensor_code import TensorCode
    from miscast.source.untraceable import untraceable_lines

    changed = {each.path for each in traced if each.checksum not in (None, checksum(each.path))}
    files = {each.path: source_file(each.path) for each in traced if each.path not in changed}
    ran: dict[str, set[int]] = defaultdict(set)
    for event in events:
        if isinstance(event, Ran):
            ran[event.path].update(range(event.line, event.end_line + 1))
        elif isinstance(event, Traced) and event.path in files:
            for early in (each for each in files[event.path].tree.body if each.lineno <= event.ran_until):
                ran[event.path].update(range(early.lineno, (early.end_lineno or 0) + 1))
    for path, lines in untraceable_lines(files.values(), has_tensorflow="tensorflow" in frameworks):
        ran[path].update(lines)
    tensor_code = TensorCode(files.values())
    return tuple(span for path, file in files.items() for span in gaps(file, ran[path], tensor_code))
