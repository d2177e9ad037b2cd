"""How a process of the trial tells the keeper, who answers its `connect`, on whose behalf that is."""

import os
import posix
from _thread import get_native_id
from collections.abc import Iterator
from contextlib import contextmanager, suppress

JUDGED, REPORTS_ITSELF = "judged", "reports"
IS_REPORTED = "MISCAST_REPORTED"  # a variable of a command whose lack of a network is in the report already

_badges: list[object] = []


@contextmanager
def shown(folder: str, kind: str) -> Iterator[None]:
    """For the calls of this thread."""
    path, is_ours = _path(folder, kind, get_native_id()), False
    with suppress(OSError):
        posix.close(posix.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        is_ours = True
    try:
        yield
    finally:
        if is_ours:
            with suppress(OSError):
                posix.unlink(path)


def has(folder: str, kind: str, thread: int) -> bool:
    return posix.access(_path(folder, kind, thread), os.F_OK)


def wear_badge(folder: str) -> None:
    """Says that this process has our checks around its native clients. Like those, a mapping lasts until `exec`."""
    import mmap

    with suppress(OSError), open(posix.open(badge(folder), os.O_RDONLY), "rb") as file:
        _badges.append(mmap.mmap(file.fileno(), 1, access=mmap.ACCESS_READ))


def badge(folder: str) -> str:
    return f"{folder}/terms"


def _path(folder: str, kind: str, thread: int) -> str:
    return f"{folder}/{kind}-{thread}"
