"""One process's events, kept in memory and in a file of the run's folder, so that they outlive a sudden end."""

import os
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import FileIO  # bound now, because the program may mock `open`
from os import listdir
from pickle import dumps, loads
from time import time_ns

from miscast.model.findings import Unchecked
from miscast.runtime.records import marks
from miscast.runtime.records.events import Entry, Event, HostIsFull, Seen, Uncaught

MAX_ENTRIES = 10_000
INTACT = "intact"
"""A file that a process removes if it cannot record an event. That much works on a full disk."""
GAP = Unchecked("a process could not write to the temporary directory, so some of its findings may be missing", None)
_SUFFIX = ".events"
_SLOT_BYTES = 512  # a pickle ends by itself, so it can be padded
# A repeat rewrites the header in place, so a file does not grow with the length of the run.
_HEADER = struct.Struct("<4Q")  # size of the pickle, first time, last time, count


class Journal:
    def __init__(self, folder: str, *, shared: bool = True) -> None:
        """The process that writes the report need not share its events."""
        self.folder = folder
        self.process = f"{os.getpid()}-{os.urandom(4).hex()}"
        self._path = os.path.join(folder, self.process + _SUFFIX) if shared else None
        self._entries: dict[object, Entry] = {}
        self._extents: dict[object, tuple[int, int]] = {}
        self._size = 0
        self._lock = threading.RLock()

    def add(self, event: Event, key: object = None) -> None:
        """Of events with one key the first is kept, and the others are counted."""
        self.count(key or (type(event), event), lambda: event)

    def note(self, event: Event, key: object = None) -> None:
        """Like `add`, for a kind of event of which a program can cause any number."""
        if not self.is_full:
            self.add(event, key)

    def count(self, key: object, make: Callable[[], Event], when: int | None = None) -> None:
        """Like `add`, for an event that is dear to make. `make` is called only for the first."""
        now = when or time_ns()
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                entry = self._entries[key] = Entry(make(), now, now)
            else:
                entry.count, entry.last_ns = entry.count + 1, now
            self._share(key, entry, b"" if key in self._extents or not self._path else dumps(entry.event))

    def update(self, event: Event, key: object) -> None:
        """Of events with one key the last is kept. Each must be under `_SLOT_BYTES` when pickled."""
        now = time_ns()
        with self._lock:
            known = self._entries.get(key)
            entry = self._entries[key] = Entry(event, known.first_ns if known else now, now)
            self._share(key, entry, dumps(event).ljust(_SLOT_BYTES))

    @property
    def is_full(self) -> bool:
        return len(self._entries) >= MAX_ENTRIES

    def entries(self) -> list[Entry]:
        """Those of the whole run."""
        return self.own_entries() + self.other_entries()

    def own_entries(self) -> list[Entry]:
        return list(self._entries.values())

    def other_entries(self) -> list[Entry]:
        return list(read_entries(self.folder, skip=self.process))

    def _share(self, key: object, entry: Entry, payload: bytes) -> None:
        if self._path:
            try:
                self._write(self._path, key, entry, payload)
            except OSError:  # a full disk, or a run that is over, must not break the program
                if entry.count == 1 and os.path.isdir(self.folder):
                    _admit_loss(self.folder, entry.event)

    def _write(self, path: str, key: object, entry: Entry, payload: bytes) -> None:
        is_new = key not in self._extents
        offset, size = self._extents.get(key, (self._size, len(payload)))
        with FileIO(path, "r+" if self._size else "w") as file:
            file.seek(offset)
            written = file.write(_HEADER.pack(size, entry.first_ns, entry.last_ns, entry.count) + payload)
            if is_new and written != _HEADER.size + size:
                file.truncate(offset)  # else the rest of it would follow a shorter record
                raise OSError
        if is_new:
            self._extents[key] = offset, size
            self._size += written


def _admit_loss(folder: str, event: Event) -> None:
    with suppress(OSError):
        os.remove(os.path.join(folder, INTACT))
    if isinstance(event, Seen | Uncaught):
        finding = event.finding if isinstance(event, Seen) else event.raised.finding
        place = f" at {finding.location.file}:{finding.location.line}" if finding.location else ""
        text = f"{finding.severity}[{finding.rule}]{place}: {finding.message}"
        with suppress(Exception):
            print(f"miscast: could not record {text if text.isprintable() else ascii(text)}", file=sys.stderr)


def read_entries(folder: str, skip: str = "") -> Iterator[Entry]:
    with suppress(FileNotFoundError):
        names = listdir(folder)
        if INTACT not in names:
            yield Entry(GAP, time_ns(), time_ns())
        if marks.HOST_IS_FULL in names:
            yield Entry(HostIsFull(), time_ns(), time_ns())
        for name in names:
            if name.endswith(_SUFFIX) and name != skip + _SUFFIX:
                with FileIO(os.path.join(folder, name)) as file:
                    yield from _parse(file.readall())


def _parse(content: bytes) -> Iterator[Entry]:
    offset = 0
    while offset + _HEADER.size <= len(content):
        size, first, last, count = _HEADER.unpack_from(content, offset)
        offset += _HEADER.size + size
        if offset <= len(content):  # else the process was killed in mid-write
            yield Entry(loads(content[offset - size : offset]), first, last, count)
