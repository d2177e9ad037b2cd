"""What a trial has changed in its shadow."""

import os
import posix
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from miscast.runtime.shadow.view import ABSENT, NO_LINK, STAND_IN, Place, View, child, is_stand_in, lies_in, peek

OUTSIDE = "outside"
"""The folder, among kept outputs, for those that lay outside the starting one."""


def written(view: View, name: str = "/") -> Iterator[str]:
    """The files and links that the trial made, changed or moved."""
    with suppress(OSError):
        if not posix.access(view.root + name, os.R_OK | os.X_OK):
            posix.chmod(view.root + name, stat.S_IRWXU)
        with posix.scandir(view.root + name) as listing:
            entries = list(listing)
        for entry in entries:
            inner = child(name, entry.name)
            if entry.is_dir(follow_symlinks=False):
                yield from written(view, inner)
            elif entry.is_symlink():
                if not _is_like_real(view, posix.readlink(entry.path), inner):
                    yield inner
            elif entry.is_file() and not _is_untouched(entry.stat(), inner):
                yield inner


def removed(view: View, top: str = "/") -> list[str]:
    """The real files and folders that the trial no longer saw."""
    view.ledger.catch_up()
    inside = [name for name in list(view.ledger.taken) if lies_in(name, top)]
    gone = {name for name in inside if peek(view.root + name) == ABSENT and peek(name) != ABSENT}
    return [name for name in gone if os.path.dirname(name) not in gone and _is_mirrored_parent(view, name)]


def has_changed(view: View, place: Place) -> bool:
    """Whether the program would find anything else there, or under there, among the real files."""
    if not place.is_own:
        return place.path != place.name
    if ABSENT in (peek(place.path), peek(place.name)):
        return peek(place.path) != peek(place.name)
    if not _is_untouched(posix.lstat(place.path), place.name):
        return True
    return os.path.isdir(place.name) and any(chain(written(view, place.name), removed(view, place.name)))


def keep(view: View, names: list[str], start: str, folder: str) -> None:
    """Move them to the same places under `folder`. What was only renamed is kept as a link to the real thing."""
    for name in names:
        target = os.path.join(folder, os.path.relpath(name, start) if lies_in(name, start) else OUTSIDE + name)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if os.path.lexists(target):
            raise FileExistsError(0, "a file is in the way", target)
        link = peek(view.root + name)
        if link == NO_LINK:
            shutil.move(view.root + name, target)
        elif lies_in(view.unshadowed(link), start) and view.unshadowed(link) in names:
            os.symlink(os.path.join(folder, os.path.relpath(view.unshadowed(link), start)), target)
        else:
            os.symlink(link[len(STAND_IN) :] if is_stand_in(link) else view.unshadowed(link), target)


def _is_like_real(view: View, target: str, name: str) -> bool:
    return target == STAND_IN + name or view.unshadowed(target) == peek(name)


def _is_mirrored_parent(view: View, name: str) -> bool:
    return peek(view.root + os.path.dirname(name)) == NO_LINK


def _is_untouched(own: os.stat_result, name: str) -> bool:
    """A copy, or a mirrored folder, has the real one's time until the program changes it."""
    try:
        real = posix.lstat(name)
    except OSError:
        return False
    return own.st_mtime_ns == real.st_mtime_ns and (stat.S_ISDIR(own.st_mode) or own.st_size == real.st_size)
