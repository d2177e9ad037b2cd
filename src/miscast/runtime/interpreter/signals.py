"""The signals that end a run, and taking them over for a while."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")  # Windows has the last in place of SIGHUP
ENDING_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
_OTHER_NAMES = ("SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")  # job schedulers send these
FORWARDED_SIGNALS = ENDING_SIGNALS + [getattr(signal, name) for name in _OTHER_NAMES if hasattr(signal, name)]
STOP = 0
"""No signal's number. In place of one, it asks a trial's keeper to end the program."""


@contextmanager
def handled_by(handle: Callable[[int], object], numbers: Iterable[int]) -> Iterator[None]:
    previous = {number: signal.signal(number, lambda number, _: handle(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C and requests to terminate take effect only after the block."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    arrived: list[int] = []
    numbers = [number for number in ENDING_SIGNALS if signal.getsignal(number) not in (None, signal.SIG_IGN)]
    try:
        with handled_by(arrived.append, numbers):
            yield
    finally:
        if arrived:
            signal.raise_signal(arrived[0])
