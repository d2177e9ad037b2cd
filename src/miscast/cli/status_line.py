"""A trial's progress, on the last line of a terminal.

The program writes to the same terminal, and we never see what. So the rest of the screen is made a scrolling region, as
`apt` does it, and the cursor is put back within each write.
"""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from miscast.model.settings import Settings
from miscast.model.sizes import size_text
from miscast.runtime.interpreter.signals import handled_by
from miscast.runtime.records.events import Entry, Framework, furthest, peaks
from miscast.runtime.records.journal import read_entries

_FIRST_SECONDS, _REFRESH_SECONDS = 1.0, 0.5
_STDERR = 2
_SAVE, _RESTORE = "\x1b7", "\x1b8"
_MAKE_ROOM = "\x1bD\x1b[A"  # down, which scrolls on the last line, and up again
_PHASES = {"forward": "forward pass", "backward": "backward pass", "update": "optimizer"}


def describe(entries: Sequence[Entry], settings: Settings, seconds: float) -> str:
    progress = furthest(entries)
    if progress is None:
        parts = ["running" if any(isinstance(entry.event, Framework) for entry in entries) else "starting"]
    elif progress.phase == "setting up":
        parts = ["before training"]
    else:
        step = progress.steps + (progress.phase != "update")
        limit = settings.max_steps and settings.max_steps + progress.extra_steps
        if limit and step > limit:
            parts = [f"after step {limit}"]
        else:
            parts = [f"step {step}" + (f" of {limit}" if limit else ""), _PHASES[progress.phase]]
    if gpu := max(peaks(entries), key=lambda gpu: gpu.allocated, default=None):
        parts.append(f"peak {size_text(gpu.allocated)} of {size_text(gpu.capacity)}")
    return f"miscast: {', '.join(parts)} ({seconds:.0f} s)"


@contextmanager
def shown(folder: str, settings: Settings, *, is_wanted: bool) -> Iterator[Callable[[], None]]:
    """Gives a function to call often."""
    if sys.platform == "win32" or not (is_wanted and os.isatty(_STDERR)) or os.environ.get("TERM", "dumb") == "dumb":
        yield lambda: None
        return
    line = _StatusLine(folder, settings)
    try:
        with handled_by(line.suspend, [signal.SIGTSTP]):
            yield line.refresh
    finally:
        line.remove()


class _StatusLine:
    def __init__(self, folder: str, settings: Settings) -> None:
        self._folder, self._settings = folder, settings
        self._began = time.monotonic()
        self._due = self._began + _FIRST_SECONDS
        self._size: os.terminal_size | None = None  # of the screen, while the line is on it

    def refresh(self) -> None:
        if (now := time.monotonic()) < self._due:
            return
        self._due = now + _REFRESH_SECONDS
        with suppress(Exception):  # a record may be half written, and the terminal may be gone
            if _is_in_foreground():
                self._draw(describe(list(read_entries(self._folder)), self._settings, now - self._began))

    def remove(self) -> None:
        if self._size:
            self._size = None
            with suppress(OSError):
                rows = os.get_terminal_size(_STDERR).lines
                os.write(_STDERR, f"{_SAVE}\x1b[r\x1b[{rows};1H\x1b[2K{_RESTORE}".encode())

    def suspend(self, number: int) -> None:
        """Ctrl-Z hands the terminal back to the shell."""
        self.remove()
        handler = signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, handler)

    def _draw(self, text: str) -> None:
        size = os.get_terminal_size(_STDERR)
        if size.lines < 3:
            return
        region = "" if size == self._size else f"{_SAVE}\x1b[r{_RESTORE}{_MAKE_ROOM}"
        self._size = size
        line = f"\x1b[1;{size.lines - 1}r\x1b[{size.lines};1H\x1b[0m\x1b[2K{text[: size.columns - 1]}"
        os.write(_STDERR, f"{region}{_SAVE}{line}{_RESTORE}".encode())


def _is_in_foreground() -> bool:
    try:
        return sys.platform != "win32" and os.tcgetpgrp(_STDERR) == os.getpgrp()
    except OSError:  # it is not our controlling terminal, so no shell shares it with us
        return True
