"""Where a path leads in a trial.

The shadow is a tree of folders that repeats the absolute paths of the real ones. An unchanged entry is a *stand-in*: a
symbolic link to the real thing. So native code that starts inside the tree finds the same files as Python does, a
rename copies nothing, and removing a stand-in removes nothing real.

This package calls `posix` where it means the real function, because those of `os` are replaced.
"""

import errno
import os
import posix
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from miscast.runtime.shadow.ledger import Ledger

STAND_IN = "/."
"""Begins the target of a stand-in, and so tells it from a link that the program made."""
ABSENT, NO_LINK = "\0absent", "\0no link"
SHARED_MEMORY = "/dev/shm"
_SYSTEM_FOLDERS = ("/proc", "/sys")
_MAX_LINKS = 40
_MAX_REMEMBERED = 50_000

_Looks = list[tuple[str, str]]  # what `peek` gave for each entry on which a result rests
_Checks = list[tuple[Callable[[str], object], str, object]]


class Place(NamedTuple):
    name: str  # the absolute path that the program knows, with links resolved
    path: str  # where the content is, or would be
    is_own: bool = False  # the shadow holds it, or holds that it is gone
    is_exempt: bool = False  # it is written for real


def peek(path: str) -> str:
    """A link's target, or `NO_LINK`, or `ABSENT`, in one system call."""
    try:
        return posix.readlink(path)
    except OSError as error:
        return NO_LINK if error.errno == errno.EINVAL else ABSENT


def is_stand_in(target: str) -> bool:
    return target.startswith(STAND_IN + "/")


def child(folder: str, part: str) -> str:
    return "/" + part if folder == "/" else f"{folder}/{part}"


def lies_in(name: str, folder: str) -> bool:
    return name == folder or name.startswith(child(folder, ""))


def may_write(path: str) -> bool:
    """Whether the program could, outside a trial. Our own guard makes what is in shared memory look read-only."""
    return lies_in(path, SHARED_MEMORY) or posix.access(path, os.W_OK)


def failure(number: int, name: str) -> OSError:
    return OSError(number, os.strerror(number), name)


class View:
    def __init__(self, folder: str, exempt: Iterable[str] = ()) -> None:
        """`folder` is the trial's. It and the real paths in `exempt` are written for real."""
        self.folder, self.root = folder, f"{folder}/files"
        self.ledger = Ledger(f"{folder}/ledger")
        self.exempt = frozenset((folder, *exempt))
        self._top = Place("/", self.root, is_own=True)
        self._folders: dict[str, tuple[Place, _Checks]] = {}  # any process, a shell too, may outdate one

    def unshadowed(self, path: str) -> str:
        return (path[len(self.root) :] or "/") if lies_in(path, self.root) else path

    def current_folder(self) -> str:
        return self.unshadowed(posix.getcwd())

    def locate(self, path: str, *, follow: bool = True) -> Place:
        """`follow` says whether a link in the last part is followed."""
        if not path.startswith("/"):
            if not path:
                raise failure(errno.ENOENT, path)
            path = child(self.current_folder(), path)
        head, _, last = (path.rstrip("/") or "/").rpartition("/")
        parent = self.locate_folder(head)
        follow = follow or path.endswith("/")
        if last not in ("", ".", "..") and not parent.is_exempt:  # the usual case, without the cost of a walk
            place, seen = self._step(parent, last)
            if not follow or self._link_in(place, seen) is None:
                return place
        return self._walk(parent, last, [], follow=follow)

    def to_look_at(self, place: Place) -> str:
        """For a mirrored folder that has not changed, the real one: its owner and its `ctime` cannot be copied."""
        if place.is_own:
            self.ledger.catch_up()
            if place.name in self.ledger.mirrored:
                with suppress(OSError):
                    own, real = posix.stat(place.path), posix.stat(place.name)
                    if (own.st_mtime_ns, own.st_mode) == (real.st_mtime_ns, real.st_mode | stat.S_IRWXU):
                        return place.name
        return place.path

    def names_in(self, folder: Place) -> list[str]:
        """In the order of the real folder, which may decide the order of the program's data."""
        own = posix.listdir(folder.path)
        self.ledger.catch_up()
        if not (folder.is_own and folder.name in self.ledger.mirrored):
            return own
        try:
            real = posix.listdir(folder.name)
        except FileNotFoundError:
            return own
        present, taken, prefix = set(own), self.ledger.taken, child(folder.name, "")
        shown = [part for part in real if part in present or prefix + part not in taken]
        late = present.difference(real)
        return shown + [part for part in own if part in late and self._exists(child(folder.name, part))]

    def _exists(self, name: str) -> bool:
        """Another job may have removed what a stand-in stands for."""
        return peek(self.locate(name, follow=False).path) != ABSENT

    def locate_folder(self, path: str) -> Place:
        if known := self._folders.get(path):
            for look, entry, seen in known[1]:
                if look(entry) != seen:
                    break
            else:
                return known[0]
        looks: _Looks = []
        place = self._walk(self._top, path, looks, follow=True)
        if all(seen != ABSENT for _, seen in looks):
            if len(self._folders) >= _MAX_REMEMBERED:
                self._folders.clear()
            checks: _Checks = [
                (_identity, entry, _identity(entry)) if seen == NO_LINK else (peek, entry, seen)
                for entry, seen in looks
            ]
            self._folders[path] = place, checks
        return place

    def _walk(self, place: Place, path: str, looks: _Looks, *, follow: bool) -> Place:
        parts, links = path.split("/")[::-1], 0
        last_look = None
        while parts:
            part = parts.pop()
            if part in ("", "."):
                continue
            if place.is_exempt and _is_system(place.name):  # its links, such as /dev/stdout, are the kernel's
                name = "/".join([place.name, part, *parts[::-1]])
                return Place(name, name, is_exempt=True)
            target: str | None
            if part == "..":
                posix.stat(place.path + "/.")
                target = os.path.dirname(place.name)
            else:
                entered, seen = self._step(place, part)
                if seen is not None:
                    last_look = (self.root + entered.name, seen)
                target = self._link_in(entered, seen) if parts or follow else None
                if target is None:
                    place = entered
                    continue
                looks.append((entered.path, target))
                if (links := links + 1) > _MAX_LINKS:
                    raise failure(errno.ELOOP, path)
            if last_look:
                looks.append(last_look)
            parts += target.split("/")[::-1]
            if target.startswith("/"):
                place = self._top
        if last_look:
            looks.append(last_look)
        return place

    def _link_in(self, place: Place, seen: str | None) -> str | None:
        if place.is_exempt and _is_system(place.name):
            return None
        target = seen if place.is_own and seen is not None else peek(place.path)
        return None if target in (ABSENT, NO_LINK) else target

    def _step(self, parent: Place, part: str) -> tuple[Place, str | None]:
        """The entry, and what was seen of it in the shadow if we looked there."""
        name = child(parent.name, part)
        if name == self.root:
            return self._top, None
        if parent.is_exempt or name in self.exempt or _is_system(name):
            return Place(name, name, is_exempt=True), None
        if not parent.is_own:
            return Place(name, child(parent.path, part)), None
        seen = peek(self.root + name)
        if seen == ABSENT:
            self.ledger.catch_up()
            if name in self.ledger.taken:
                with self.ledger.locked():  # another process may be between taking a stand-in away and replacing it
                    seen = peek(self.root + name)
            elif parent.name in self.ledger.mirrored and posix.access(parent.path + "/.", os.F_OK):
                return Place(name, name), seen
        if is_stand_in(seen):
            return Place(name, seen[len(STAND_IN) :]), seen
        return Place(name, self.root + name, is_own=True), seen


def _identity(folder: str) -> object:
    """`peek` would not notice that a folder above has become a stand-in."""
    try:
        return posix.lstat(folder)[:3]
    except OSError:
        return None


def _is_system(name: str) -> bool:
    """People keep data in /dev/shm, so it is a folder like any other."""
    if name.startswith("/dev/"):
        return not lies_in(name, SHARED_MEMORY)
    return name.startswith(_SYSTEM_FOLDERS) and any(lies_in(name, folder) for folder in _SYSTEM_FOLDERS)
