"""Tells an error that the trial's own measures caused from one that the program would meet anyway."""

import errno
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from traceback import walk_stack

from miscast.runtime.interpreter import tracebacks
from miscast.runtime.records.events import Disconnected, Excuse
from miscast.runtime.records.journal import Journal
from miscast.runtime.session import process, uncaught
from miscast.runtime.shadow import calls
from miscast.runtime.shadow.tree import Shadow
from miscast.runtime.shadow.view import ABSENT, lies_in, may_write, peek

_DENIED = re.compile(
    r"(?i)permission denied|permission_denied|not permitted|read-?only (file|database)|errno\W{1,3}13\b|os error 13\b"
)
_DOWNLOADER = re.compile(r"huggingface_hub\.(?!serialization|hub_mixin)|torch\.hub$|keras\..*\.(file|data)_utils$")
_NO_CONNECTION = re.compile(
    r"\b[Cc]onnect(ion|ing)?\b|Connect(ion)?(Error|Timeout)|UNAVAILABLE|DEADLINE_EXCEEDED|temporarily unavailable"
    r"|[Bb]rokers?(\b|Available)|sending request|KafkaTimeout|FutureTimeout"
)
_NO_MOVES = "native code could not move a file between folders, which a trial needs Linux 5.19 for, and a single disk"
_PATH = re.compile(r"""(?<=['"])[^'"\n]+(?=['"])|[^\s'"`(),;:]*[/.][^\s'"`(),;:]*\w""")


def excuse(error: BaseException, message: str) -> None:
    if process.current:
        process.current.excuse(error, message)


def unchecked(message: str) -> None:
    if process.current:
        process.current.unchecked(message)


def excuse_lack_of_room(error: OSError) -> None:
    excuse(error, f"there is no room for the trial's own copy of {error.filename}; set TMPDIR to a larger disk")


def keep_dry_run_out_of(caches: Iterable[str], name: str) -> None:
    """A download cache is written for real, so in a dry run only a downloader may write there."""
    if not (process.current and process.current.whole_run.settings.dry and any(lies_in(name, each) for each in caches)):
        return
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in walk_stack(None))
    if not any(map(_DOWNLOADER.match, modules)):
        error = PermissionError(errno.EACCES, "a dry run saves nothing in a download cache", name)
        excuse(error, f"a dry run saves nothing in a download cache, so it refused the write to {name}")
        raise error


def examine(shadow: Shadow, error: BaseException) -> None:
    """Excuse an uncaught error that came of native code going round the shadow, or of a connection that was refused."""
    if process.current and uncaught.is_excused(process.current, error):  # a worker's copy quotes paths of source files
        return
    if process.current and (refusal := _refusal_behind(error, process.current.whole_run.journal)):
        if refusal.told:
            excuse(error, refusal.told)  # which gives it its place
        else:
            process.current.whole_run.journal.note(Excuse(tracebacks.text_of(error) or type(error).__name__))
        return
    for link in tracebacks.chain(error):
        if tracebacks.came_from(link, calls.__name__):
            continue  # Python's own calls fail only where they would without us
        text = " ".join([tracebacks.text_of(link), _captured(link)])
        if os.strerror(errno.EXDEV) in text:
            excuse(link, _NO_MOVES)
            return
        for path in _paths_in(link, text):
            with suppress(OSError, ValueError):
                if reason := _reason(shadow, path, is_denied=_DENIED.search(text) is not None):
                    excuse(link, reason)
                    return


def _refusal_behind(error: BaseException, journal: Journal) -> Disconnected | None:
    """Native clients, and those that retry in a thread, raise an error of their own with no link to the refusal."""
    if not _NO_CONNECTION.search(f"{type(error).__name__}: {tracebacks.text_of(error)}"):
        return None
    numbers = [link.errno for link in tracebacks.chain(error) if isinstance(link, OSError) and link.errno]
    if numbers and not {errno.EACCES, errno.ECONNABORTED} & set(numbers):  # the system has named another cause
        return None
    latest_first = sorted(journal.entries(), key=lambda entry: -entry.last_ns)
    return next((entry.event for entry in latest_first if isinstance(entry.event, Disconnected)), None)


def _reason(shadow: Shadow, path: str, *, is_denied: bool) -> str | None:
    place = shadow.locate(path)
    parent = shadow.locate(os.path.dirname(place.name))
    if place.is_exempt or peek(parent.path) == ABSENT:
        return None
    shown = shadow.unshadowed(path)
    exists = peek(place.path) != ABSENT
    if is_denied and not place.is_own and may_write(place.path if exists else parent.path):
        return f"the trial refused a write to {shown} that it could not redirect" if exists or "/" in path else None
    if (
        (path.startswith("/") or (exists and place.is_own))
        and peek(path) == ABSENT
        and (exists or peek(os.path.dirname(path)) == ABSENT)
    ):
        return f"native code looked for {shown} among the real files, and the trial had made it only in its shadow"
    return None


def _captured(error: BaseException) -> str:
    output = getattr(error, "stderr", None)
    return os.fsdecode(output) if isinstance(output, (str, bytes)) else ""


def _paths_in(error: BaseException, text: str) -> Iterator[str]:
    if isinstance(error, OSError) and isinstance(error.filename, (str, bytes, os.PathLike)):
        yield os.fsdecode(error.filename)
    yield from _PATH.findall(text[:10_000])
