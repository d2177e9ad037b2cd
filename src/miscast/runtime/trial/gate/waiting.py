"""Notices a program that only retries a refused connection, as the clients of ZeroMQ, Kafka and gRPC do for ever."""

import time
from contextlib import suppress
from typing import NamedTuple

from miscast.runtime.launch import debugger

PATIENCE_SECONDS = 15
_LEAST_TRIES = 3
_IDLE_SHARE = 0.02  # of one core
_IDLE_BYTES = 1 << 20


class _Since(NamedTuple):
    when: float
    cpu_seconds: float
    written: int
    tries: int = 1


class Waiting:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._since: dict[str, _Since] = {}

    def is_in_vain(self, peer: str) -> bool:
        """For each refusal. A job that trains or downloads while its logger retries goes on."""
        if (since := self._since.get(peer)) is None:
            self._since[peer] = _now()
            return False
        self._since[peer] = since = since._replace(tries=since.tries + 1)
        if since.tries < _LEAST_TRIES or time.monotonic() - since.when < PATIENCE_SECONDS:
            return False
        self._since[peer] = now = _now()
        is_idle = abs(now.cpu_seconds - since.cpu_seconds) < _IDLE_SHARE * (now.when - since.when)
        return is_idle and abs(now.written - since.written) < _IDLE_BYTES and not debugger.has_opened(self._folder)


def _now() -> _Since:
    import psutil

    seconds, written = 0.0, 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error, AttributeError):
            seconds += sum(process.cpu_times()[:4])
            written += process.io_counters().write_chars
    return _Since(time.monotonic(), seconds, written)
