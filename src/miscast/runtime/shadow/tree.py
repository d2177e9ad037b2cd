"""Changes to the shadow: each makes room for what the program is about to do."""

import errno
import os
import posix
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from miscast.runtime.shadow import copying
from miscast.runtime.shadow.copying import is_plain_folder
from miscast.runtime.shadow.ledger import Fact
from miscast.runtime.shadow.view import (
    ABSENT,
    NO_LINK,
    STAND_IN,
    Place,
    View,
    child,
    failure,
    is_stand_in,
    lies_in,
    may_write,
    peek,
)

LARGE_FOLDER = 2_000  # entries. A stand-in takes some 25 µs to make
_NOT_OUTPUTS = ("__pycache__", "node_modules", "site-packages")


class Shadow(View):
    def __init__(self, folder: str, start: str, exempt: Iterable[str] = ()) -> None:
        super().__init__(folder, exempt)
        self.start = start
        self.on_no_room: Callable[[OSError], object] = lambda error: None
        self.before_real_write: Callable[[str], object] = lambda name: None  # to a file in an exempt folder

    def create(self) -> None:
        posix.mkdir(self.root, 0o700)
        self.ledger.create()
        self.ledger.note(Fact.MIRRORED, ["/"])
        self.fill("/")

    def enter(self, path: str, *, insist: bool = False) -> str:
        """The folder to make current. A large one stays the real one, unless we `insist`."""
        place = self.locate(path)
        if place.is_exempt or not is_plain_folder(place.path):
            return place.path
        self.mirror(place.name, fill_large=False)
        if insist:
            self.fill(place.name)
        self.ledger.catch_up()
        return self.root + place.name if self.ledger.mirrored.get(place.name, True) else place.name

    def mirror(self, name: str, *, fill_large: bool) -> None:
        """Give the shadow a folder of its own there, with the content that the program sees now."""
        if self.locate(name, follow=False).is_own:
            return
        self.mirror(os.path.dirname(name), fill_large=fill_large)
        with self.ledger.locked():
            place = self.locate(name, follow=False)
            status = posix.stat(place.path + "/.")
            if place.is_own:
                return
            was_moved = place.path != name
            parts = _listing(place.path, None if fill_large or was_moved else LARGE_FOLDER)
            draft = self._draft()
            posix.mkdir(draft)
            posix.chmod(draft, stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
            for part in parts or ():
                posix.symlink(STAND_IN + child(place.path, part), f"{draft}/{part}")
            self.ledger.note(Fact.TAKEN, [name, *(child(name, part) for part in parts or ())])
            self.ledger.note(Fact.CUT_OFF if was_moved else Fact.MIRRORED if parts is None else Fact.FILLED, [name])
            with _same_times(self.root + os.path.dirname(name)):
                self.drop_stand_in(name)
                copying.move(draft, self.root + name)
            copying.set_times(self.root + name, status)

    def fill(self, name: str) -> None:
        """Make a mirrored folder whole for native code, however large it is."""
        self.ledger.catch_up()
        if self.ledger.mirrored.get(name, True):
            return
        with self.ledger.locked(), _same_times(self.root + name):
            self.ledger.catch_up()
            names = [child(name, part) for part in _listing(name, None) or ()]
            untaken = [each for each in names if each not in self.ledger.taken]
            for each in untaken:
                with suppress(FileExistsError):
                    posix.symlink(STAND_IN + each, self.root + each)
            self.ledger.note(Fact.TAKEN, untaken)
            self.ledger.note(Fact.FILLED, [name])

    def open_up(self, top: str, entries: int) -> list[Place]:
        """Mirror the folders under `top`, nearest first, up to so many entries. Returns the files in them.

        Native code can add files only to a mirrored folder, and we cannot see it coming.
        """
        queue, files = deque([top]), []
        while queue and entries > 0:
            folder = self.locate(queue.popleft(), follow=False)
            with suppress(OSError):
                if (parts := _listing(folder.path, entries)) is None:
                    entries -= LARGE_FOLDER // 10
                    continue
                entries -= len(parts) + 5
                self.mirror(folder.name, fill_large=False)
                for part in parts:
                    place = self.locate(child(folder.name, part), follow=False)
                    if place.is_exempt or part.startswith(".") or part in _NOT_OUTPUTS:
                        continue
                    mode = posix.lstat(place.path).st_mode
                    if stat.S_ISDIR(mode):
                        queue.append(place.name)
                    elif stat.S_ISREG(mode):
                        files.append(place)
        return files

    def for_writing(self, path: str, *, keep: bool, create: bool = True) -> str:
        """The file to write instead. `keep` says that it needs its present content."""
        place = self.locate(path)
        if place.is_exempt:
            self.before_real_write(place.name)
        if place.is_own or place.is_exempt:
            return place.path
        try:
            status = posix.stat(place.path)
        except FileNotFoundError:
            return self._vacancy(place, path) if create else place.path
        if not stat.S_ISREG(status.st_mode):
            return place.path
        _check_writable(place.path)
        return self._take(place, path, status, keep=keep)

    def for_creating(self, path: str) -> str:
        """Where to make an entry that must not exist yet."""
        place = self.locate(path.rstrip("/") or path, follow=False)
        if place.is_own or place.is_exempt:
            return place.path
        if peek(place.path) == ABSENT:
            return self._vacancy(place, path)
        raise failure(errno.EEXIST, path)

    def for_metadata(self, path: str, *, follow: bool = True) -> str:
        """The entry whose mode, owner or times to change instead."""
        place = self.locate(path, follow=follow)
        if place.is_own or place.is_exempt:
            return place.path
        status = posix.lstat(place.path)
        if stat.S_ISDIR(status.st_mode):
            self.mirror(place.name, fill_large=self._is_near(place, path))
            return self.root + place.name
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            raise failure(errno.EPERM, path)
        return self._take(place, path, status, keep=True)

    def inward(self, target: str) -> str:
        """A link's target, such that native code which follows the link stays in the shadow."""
        if not target.startswith("/") or any(lies_in(target, folder) for folder in self.exempt):
            return target
        return self.root + target

    def fill_under(self, top: str) -> list[str]:
        """Fill each mirrored folder there, and return them."""
        self.ledger.catch_up()
        inner = [name for name in self.ledger.mirrored if lies_in(name, top) and self._is_own_folder(name)]
        for name in inner:
            self.fill(name)
        return inner

    def _is_own_folder(self, name: str) -> bool:
        """The ledger does not hear of what another program has removed."""
        place = self.locate(name, follow=False)
        return place.is_own and place.name == name and peek(place.path) == NO_LINK and is_plain_folder(place.path)

    def adopt(self, place: Place) -> None:
        """Give a stand-in to a real entry that has none: it came late, or lies in a large folder."""
        if not (place.is_own or place.is_exempt or peek(place.path) == ABSENT):
            with suppress(FileExistsError), _same_times(self.root + os.path.dirname(place.name)):
                posix.symlink(STAND_IN + place.path, self.root + place.name)
                self.ledger.note(Fact.TAKEN, [place.name])

    def lead_to(self, path: str) -> None:
        """Keep the kernel inside the shadow as it follows a path, also where a real link lies on the way."""
        while path != "/":
            place = self.locate(path, follow=False)
            if not (place.is_own or place.is_exempt) and (target := peek(place.path)) not in (ABSENT, NO_LINK):
                self._take(place, path, posix.lstat(place.path), keep=True)
                self.lead_to(os.path.join(os.path.dirname(place.name), target))
            elif self.locate(os.path.dirname(place.name)).is_own:
                self.adopt(place)
            path = os.path.dirname(path)

    def _take(self, place: Place, path: str, status: os.stat_result, *, keep: bool) -> str:
        """Put a file or a link of the shadow's own in place of a real one."""
        self.mirror(os.path.dirname(place.name), fill_large=self._is_near(place, path))
        own = self.root + place.name
        with self.ledger.locked(), _same_times(os.path.dirname(own)):
            seen = peek(own)
            if seen == ABSENT:
                self.ledger.note(Fact.TAKEN, [place.name])
            elif not is_stand_in(seen):  # another process was first
                return own
            if stat.S_ISLNK(status.st_mode):
                posix.symlink(self.inward(posix.readlink(place.path)), draft := self._draft())
                copying.move(draft, own)
            elif keep:
                try:
                    copying.copy_file(place.path, draft := self._draft())
                except OSError as error:
                    if error.errno in (errno.ENOSPC, errno.EDQUOT):
                        error.filename = path
                        self.on_no_room(error)
                    raise
                copying.move(draft, own)
            else:
                if seen != ABSENT:
                    posix.unlink(own)
                posix.close(posix.open(own, os.O_EXCL | os.O_CREAT, stat.S_IMODE(status.st_mode) | stat.S_IWUSR))
        return own

    def _vacancy(self, place: Place, path: str) -> str:
        self.mirror_parent(place, path)
        self.drop_stand_in(place.name)
        return self.root + place.name

    def mirror_parent(self, place: Place, path: str) -> None:
        parent = os.path.dirname(place.name)
        self.mirror(parent, fill_large=self._is_near(place, path))
        self.ledger.catch_up()
        if parent in self.ledger.mirrored:
            _check_writable(parent)

    def _is_near(self, place: Place, path: str) -> bool:
        """Whether native code may well come by a relative path, and so through the shadow's folders."""
        return not path.startswith("/") or lies_in(place.name, self.start)

    def drop_stand_in(self, name: str) -> None:
        if is_stand_in(peek(self.root + name)):
            with suppress(FileNotFoundError):
                posix.unlink(self.root + name)

    def _draft(self) -> str:
        return f"{self.folder}/draft-{os.urandom(8).hex()}"


@contextmanager
def _same_times(folder: str) -> Iterator[None]:
    """Programs choose the latest run by its folder's time, which our own arrangements must not move."""
    before = posix.stat(folder)
    try:
        yield
    finally:
        copying.set_times(folder, before)


def _check_writable(path: str) -> None:
    """What python would be refused, the trial is refused."""
    if not may_write(path):
        raise failure(errno.EACCES, path)


def _listing(path: str, limit: int | None) -> list[str] | None:
    """None if it has more entries than the limit, or can be passed through but not read."""
    try:
        with posix.scandir(path) as entries:
            parts = [entry.name for entry in islice(entries, None if limit is None else limit + 1)]
    except PermissionError:
        return None
    return parts if limit is None or len(parts) <= limit else None
