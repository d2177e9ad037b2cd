"""What a trial changed in its shadow, read once it is over."""

import os
import posix
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress

from miscast.runtime.shadow.view import ABSENT, NO_LINK, STAND_IN, View, child, is_stand_in, lies_in, peek

OUTSIDE = "outside"
"""The folder, among kept outputs, for those that lay outside the starting one."""


def written(view: View, name: str = "/") -> Iterator[str]:
    """The files and links that the trial made, changed or moved."""
    with suppress(OSError):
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
            elif entry.is_file() and not _is_untouched_copy(entry, inner):
                yield inner


def removed(view: View) -> list[str]:
    """The real files and folders that the trial no longer saw."""
    view.ledger.catch_up()
    gone = {name for name in view.ledger.taken if peek(view.root + name) == ABSENT and peek(name) != ABSENT}
    return [name for name in gone if os.path.dirname(name) not in gone and _is_mirrored_parent(view, name)]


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


def _is_untouched_copy(entry: "os.DirEntry[str]", name: str) -> bool:
    try:
        own, real = entry.stat(), posix.lstat(name)
    except OSError:
        return False
    return (own.st_size, own.st_mtime_ns) == (real.st_size, real.st_mtime_ns)
