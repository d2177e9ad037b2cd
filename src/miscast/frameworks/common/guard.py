"""Keeps diagnosis from diagnosing itself, and its own faults from reaching the program."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from miscast.frameworks.common import active, line_tracing


class _State(threading.local):
    busy = False


state = _State()


@contextmanager
def investigating() -> Iterator[None]:
    was_busy, state.busy = state.busy, True
    hook = line_tracing.pause()
    try:
        yield
    except Exception as error:
        active.host.internal_error(error)
    finally:
        state.busy = was_busy
        line_tracing.resume(hook)
