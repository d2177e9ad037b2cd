"""Writes down what a run of `miscast fix` computes, so that a patched run can be compared with its reference."""

import os
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from io import BytesIO, FileIO  # bound now, because the program may mock `open`
from pickle import UnpicklingError, dumps, load
from time import time_ns
from types import ModuleType

from miscast.frameworks.common import guard
from miscast.frameworks.common.patches import Patches
from miscast.model.results import Channel, Digest, Record, Sample
from miscast.source.positions import span_of
from miscast.source.sites import here

ALWAYS_KEPT = 64
_SUFFIX = ".results"

_span_of = cache(span_of)


class Recorder:
    def __init__(self, folder: str, repaired_calls: frozenset[tuple[str, int]]) -> None:
        self.repaired_calls = repaired_calls
        self.seed = 20 + (int(rank) if (rank := os.environ.get("RANK", "")).isdecimal() else 0)
        self._stem = os.path.join(folder, str(time_ns()))
        self._counts: Counter[tuple[object, ...]] = Counter()

    def count(self, channel: Channel | str, operation: str) -> int:
        """How many of the same have come before on the user's current line. -1 if there is no such line."""
        site = here()
        if site is None:
            return -1
        span = _span_of(site)
        key = (channel, operation, span.file, span.line)
        self._counts[key] += 1
        return self._counts[key] - 1

    def offer(self, channel: Channel, operation: str, read: Callable[[], Digest | None]) -> None:
        if not guard.state.busy and is_due(ordinal := self.count(channel, operation)):
            self.keep(channel, operation, ordinal, read)

    def keep(self, channel: Channel, operation: str, ordinal: int, read: Callable[[], Digest | None]) -> None:
        site, process = here(), _process_name()
        if site is not None and process is not None:
            with guard.investigating():
                if (digest := read()) is not None:
                    self.write(Sample(channel, operation, _span_of(site), ordinal, process, digest))

    def write(self, record: Record) -> None:
        with suppress(OSError), FileIO(f"{self._stem}-{os.getpid()}{_SUFFIX}", "a") as file:
            file.write(dumps(record))


recorder: Recorder
"""Set by `start`, which comes before any adapter is installed."""


def start(folder: str, repaired_calls: frozenset[tuple[str, int]]) -> None:
    """Also gives the run fixed seeds. Those that the program sets come later, and so prevail."""
    global recorder
    recorder = Recorder(folder, repaired_calls)
    random.seed(recorder.seed)
    patches = Patches()
    patches.when_imported("numpy.random", partial(_seed_numpy, patches, recorder.seed))


def is_due(ordinal: int) -> bool:
    """The first occurrences, and then eight in each doubling, so that a long run's record stays small."""
    return ordinal >= 0 and (ordinal < ALWAYS_KEPT or ordinal % (1 << ordinal.bit_length() - 4) == 0)


def read_records(folder: str) -> Iterator[Record]:
    """Of each process in turn, the first to start first."""
    for name in sorted(name for name in os.listdir(folder) if name.endswith(_SUFFIX)):
        with FileIO(os.path.join(folder, name)) as file:
            content = BytesIO(file.readall())
        with suppress(EOFError, UnpicklingError):  # the process may have been killed in mid-write
            while True:
                yield load(content)


def _process_name() -> str | None:
    """The same in every run. None for the workers of a pool or a loader, which take their tasks in any order."""
    module = sys.modules.get("multiprocessing.process")
    process = module.current_process() if module else None
    if process is not None and process.daemon:
        return None
    return f"{os.environ.get('RANK', '')} {process.name if process else 'MainProcess'}"


def _seed_numpy(patches: Patches, seed: int, module: ModuleType) -> None:
    module.seed(seed)
    patches.set(module.bit_generator, "randbits", random.Random(seed).getrandbits)  # seeds `default_rng()`
