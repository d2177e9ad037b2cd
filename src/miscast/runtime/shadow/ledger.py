"""What the shadow's folders cannot show by themselves. All the processes of a trial append to one file."""

import fcntl
import os
import posix
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum


class Fact(StrEnum):
    MIRRORED = "m"  # a folder through which the real one of its name shows
    FILLED = "f"  # and which has a stand-in for each entry of that one
    CUT_OFF = "c"  # a folder through which nothing shows any more
    TAKEN = "t"  # a name that has been in the shadow, so that its absence there means that it was removed


class Ledger:
    """Keeps no descriptor open, since programs close those that they do not know."""

    def __init__(self, path: str) -> None:
        self._path, self._read = path, 0
        self.mirrored: dict[str, bool] = {}  # whether each is filled
        self.taken: set[str] = set()
        self._reading = threading.RLock()
        self._holder = threading.local()

    def create(self) -> None:
        posix.close(posix.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))

    def note(self, fact: Fact, names: Iterable[str]) -> None:
        content = os.fsencode("".join(f"{fact}{name}\0" for name in names))
        descriptor = posix.open(self._path, os.O_WRONLY | os.O_APPEND)
        try:
            while content:
                content = content[posix.write(descriptor, content) :]
        finally:
            posix.close(descriptor)

    def catch_up(self) -> None:
        size = posix.stat(self._path).st_size
        if size <= self._read:
            return
        with self._reading:
            descriptor, start = posix.open(self._path, os.O_RDONLY), self._read
            try:
                whole, end, _ = posix.pread(descriptor, max(size - start, 0), start).rpartition(b"\0")
            finally:
                posix.close(descriptor)
            for record in os.fsdecode(whole).split("\0") if end else ():
                fact, name = record[0], record[1:]
                if fact == Fact.TAKEN:
                    self.taken.add(name)
                elif fact == Fact.CUT_OFF:
                    self.mirrored.pop(name, None)
                else:
                    self.mirrored[name] = fact == Fact.FILLED
            self._read = start + len(whole) + len(end)

    def continue_in_fork(self) -> None:
        self._reading = threading.RLock()  # a thread that the fork left behind may have held it

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Against other threads and processes. A signal handler that writes a file may enter it again."""
        if getattr(self._holder, "is_inside", False):
            yield
            return
        descriptor = posix.open(self._path, os.O_RDWR)
        try:
            self._holder.is_inside = True
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would not do, if a fork has a copy
            self._holder.is_inside = False
            posix.close(descriptor)
