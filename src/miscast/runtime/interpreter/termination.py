"""Gets the last word when a signal ends the process, without the program seeing a handler."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import FrameType
from typing import Any

from miscast.frameworks.common.patches import Patches
from miscast.runtime.interpreter.exits import die_by
from miscast.runtime.interpreter.signals import ENDING_SIGNALS, uninterrupted

_last_words: list[Callable[[int], object]] = []  # of a run, a pytest in that and a watch in that: outermost first
_stand_in: "_StandIn | None" = None
_masks = threading.local()


@contextmanager
def last_word(say: Callable[[int], object], *, program_has_run: bool = True) -> Iterator[None]:
    """Inside, SIGTERM and its kin call `say` with their number before they end the process, unless it handles them."""
    global _stand_in
    if _stand_in is None and _may_set_handlers():
        _follow_forks()
        _stand_in = _StandIn(_native_handler if program_has_run else lambda number: None)
    _last_words.append(say)
    try:
        yield
    finally:
        with suppress(ValueError):  # a fork has forgotten it
            _last_words.remove(say)
        if not _last_words and _may_set_handlers():
            _release()


class _StandIn:
    """Takes the place of the signals' default action.

    Libraries set a handler only if there is none, or call the one that they replaced, so the program is told that the
    default is in force. When it asks for the default, it gets ours again.
    """

    def __init__(self, native_handler: Callable[[int], int | None]) -> None:
        self.numbers = [number for number in ENDING_SIGNALS if number != signal.SIGINT]
        self._set, self._get, self._native_handler = signal.signal, signal.getsignal, native_handler
        self._pythons_handler: int | None = None  # the one C function behind all handlers that are written in Python
        for number in self.numbers:
            if self._get(number) == signal.SIG_DFL and native_handler(number) is None:
                self._take(number)
        self._patches = Patches()
        self._patches.wrap(signal, "signal", self._set_for_program)
        self._patches.wrap(signal, "getsignal", lambda get, signalnum: _disguised(get(signalnum)))

    def release(self) -> None:
        self._patches.undo()
        numbers, self.numbers = self.numbers, []
        for number in numbers:
            if self._get(number) is _on_signal and self._native_handler(number) in (None, self._pythons_handler):
                self._set(number, signal.SIG_DFL)

    def _take(self, number: int) -> Any:
        previous = self._set(number, _on_signal)
        self._pythons_handler = self._native_handler(number)
        return previous

    def _set_for_program(self, set_handler: Callable[..., Any], signalnum: int, handler: Any) -> Any:
        is_ours = signalnum in self.numbers and handler == signal.SIG_DFL
        return _disguised(self._take(signalnum) if is_ours else set_handler(signalnum, handler))


def _disguised(handler: Any) -> Any:
    return signal.SIG_DFL if handler is _on_signal else handler


def _native_handler(number: int) -> int | None:
    """Its address, or None for the default. `getsignal` knows nothing of one that `faulthandler` or MPI has set."""
    try:
        import ctypes

        address: int | None = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))(
            number
        )
    except (AttributeError, ImportError):
        return None
    return address


def _may_set_handlers() -> bool:
    return threading.current_thread() is threading.main_thread()


def _release() -> None:
    global _stand_in
    if _stand_in is not None:
        _stand_in.release()
        _stand_in = None


def _on_signal(number: int, frame: FrameType | None) -> None:
    try:
        with uninterrupted():
            while _last_words:
                with suppress(Exception):  # the others still have to speak
                    _last_words.pop()(number)
    finally:
        _release()
        _stop_daemons()
        os._exit(die_by(number))


def _stop_daemons() -> None:
    """The workers of data loaders and pools, which Python stops at any orderly exit."""
    if hasattr(signal, "SIGCHLD"):  # PyTorch's handler would raise at the death of a worker
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with suppress(Exception):
        for child in sys.modules["multiprocessing"].active_children():
            if child.daemon:
                child.terminate()


@cache
def _follow_forks() -> None:
    """Once only, since a fork hook cannot be taken back."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_leave_fork)


def _block() -> None:
    """Python forgets a signal that reaches a handler just after a fork, so `terminate()` could be lost."""
    if sys.platform != "win32":
        _masks.saved = signal.pthread_sigmask(signal.SIG_BLOCK, _stand_in.numbers if _stand_in else ())


def _unblock() -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_SETMASK, _masks.saved)


def _leave_fork() -> None:
    _last_words.clear()
    _release()
    _unblock()
