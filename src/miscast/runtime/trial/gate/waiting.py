"""Notices a program that only retries a refused connection, as the clients of ZeroMQ, Kafka and gRPC do for ever."""

import time
from contextlib import suppress
from typing import NamedTuple

from miscast.runtime.launch import debugger
from miscast.runtime.trial.gate.callers import Caller

PATIENCE_SECONDS = 15
SLEEP_SECONDS = 120  # it may sleep to pace its work, or to poll for the connection
_LEAST_TRIES = 3
_IDLE_SHARE = 0.02  # of one core
_IDLE_BYTES = 1 << 20


class _Since(NamedTuple):
    when: float
    cpu_seconds: float
    written: int
    tries: int = 1
    idle_seconds: float = 0  # before that
    has_slept: bool = False


class Waiting:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._since: dict[str, _Since] = {}
        self._retrying: set[int] = set()

    def is_in_vain(self, peer: str, thread: int) -> bool:
        """For each refusal. A job that trains or downloads while its logger retries goes on."""
        self._retrying.add(thread)
        if (since := self._since.get(peer)) is None:
            self._since[peer] = _now()
            return False
        self._since[peer] = since = since._replace(tries=since.tries + 1)
        if since.tries < _LEAST_TRIES or time.monotonic() - since.when < PATIENCE_SECONDS:
            return False
        self._since[peer] = now = _now()
        is_idle = abs(now.cpu_seconds - since.cpu_seconds) < _IDLE_SHARE * (now.when - since.when)
        if not is_idle or abs(now.written - since.written) >= _IDLE_BYTES or debugger.has_opened(self._folder):
            return False
        seconds, has_slept = since.idle_seconds + now.when - since.when, since.has_slept or _sleeps(self._retrying)
        self._since[peer] = now._replace(idle_seconds=seconds, has_slept=has_slept)
        return not has_slept or seconds >= SLEEP_SECONDS


def _sleeps(retrying: set[int]) -> bool:
    """Whether a main thread does, other than between its own tries."""
    import psutil

    return any(Caller(each.pid).sleeps() for each in psutil.Process().children(True) if each.pid not in retrying)


def _now() -> _Since:
    import psutil

    seconds, written = 0.0, 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error, AttributeError):
            seconds += sum(process.cpu_times()[:4])
            written += process.io_counters().write_chars
    return _Since(time.monotonic(), seconds, written)
