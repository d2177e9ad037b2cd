"""Having the last output arrive, and leaving with the right status."""

import os
import signal
import sys
from contextlib import suppress
from io import FileIO, TextIOWrapper  # bound now, because the program may mock `open`
from typing import NoReturn, TextIO


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]


def usable_stderr(stream: TextIO | None, encoding: str | None) -> TextIO:
    """The stream if it can still be written to, or else a new one to the same place."""
    # The program may have detached it to wrap it anew, and a signal may come in the middle of its own write.
    with suppress(RuntimeError, ValueError):
        if stream is not None:
            stream.flush()
            return stream
    return TextIOWrapper(FileIO(2, "w", closefd=False), encoding=encoding, errors="backslashreplace")


def as_c_int(status: int) -> int:
    """A status has 32 bits on Windows, and Python exits only with one that fits a signed integer."""
    return status - (1 << 32) if status >= 1 << 31 else status


def die_by(number: int) -> int:
    """End as the signal would have, so that a shell's loop stops too. Returns a status where it cannot."""
    flush_streams()
    if os.name == "posix":
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
    return 128 + number


def exit_at_once(status: int) -> NoReturn:
    flush_streams()
    os._exit(as_c_int(status))
