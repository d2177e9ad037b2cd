"""Ends a run that has reached `--max-steps`, from whichever thread or process reached it."""

import _thread
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from miscast.runtime.interpreter.exits import exit_at_once
from miscast.runtime.records import marks

GRACE_SECONDS = 5
"""For `finally` blocks, exit handlers and the other processes. What is still running then waits in vain."""
_POLL_SECONDS = 0.25

_stopped_pid: int | None = None


def begin(folder: str) -> None:
    """Returns if a `SystemExit` will end the process in good order, and else ends it at once."""
    global _stopped_pid
    from miscast.source.frames import live_frames
    from miscast.source.handlers import is_caught

    marks.leave(folder, marks.STOPPED)
    was_ignored, _stopped_pid = _stopped_pid == os.getpid(), os.getpid()
    is_main = threading.current_thread() is threading.main_thread()
    if was_ignored or not is_main or is_caught(SystemExit, live_frames()):
        exit_at_once(0)


@contextmanager
def ending_after_a_stop(folder: str) -> Iterator[None]:
    """For the program's first process, which may wait for ever for a result from a thread or a child that stopped."""
    running = [True]

    def watch() -> None:
        while running and not marks.has(folder, marks.STOPPED):
            time.sleep(_POLL_SECONDS)
        time.sleep(GRACE_SECONDS)
        if running:
            exit_at_once(0)

    _thread.start_new_thread(watch, ())  # unknown to `threading`, since programs join all of its threads
    try:
        yield
    finally:
        running.clear()
