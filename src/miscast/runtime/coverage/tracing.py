"""Follows lines with `sys.settrace`, on Python 3.11. That slows every call, so it rests while a library is imported."""

import atexit
import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial
from importlib import _bootstrap
from inspect import CO_NEWLOCALS
from types import CodeType, FrameType
from typing import Any

from miscast.frameworks.common.line_tracing import Hook, get_trace, set_trace
from miscast.frameworks.common.patches import Patches
from miscast.runtime.coverage import rests
from miscast.runtime.coverage.recorder import Recorder

_Trace = Callable[[FrameType, str, Any], Any]


def follow(recorder: Recorder, running: list[FrameType]) -> None:
    if get_trace() is not None or threading.active_count() > 1:  # a debugger's place, or threads out of our reach
        recorder.give_up()
        return
    tracer = _Tracer(recorder)
    patches = Patches()
    patches.wrap(vars(_bootstrap)["_ModuleLockManager"], "__exit__", tracer.leave_import)
    # Programs ask this to learn whether they are being debugged.
    patches.wrap(sys, "gettrace", lambda get: None if isinstance(get(), Hook) else get())
    rests.install()
    threading.settrace(tracer.enter_thread)
    for frame in running:
        frame.f_trace = tracer.tracer_of(frame.f_code)
    tracer.resume()
    atexit.register(tracer.finish)


class _Thread(threading.local):
    importing: str | None = None
    alarm: object = None


class _Tracer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._thread = recorder, _Thread()
        # By the id of a code object, which the entry keeps alive: the lines that have yet to run, and their tracer.
        self._followed: dict[int, tuple[CodeType, set[int], _Trace]] = {}
        seen, enter_module, tracer_of = recorder.lines, self._enter_module, self.tracer_of

        def on_call(frame: FrameType, event: str, argument: object) -> _Trace | None:
            code = frame.f_code
            if code.co_name == "<module>":
                enter_module(frame)
            return None if seen[code.co_filename] is None else tracer_of(code)

        self._on_call = on_call

    def tracer_of(self, code: CodeType) -> _Trace | None:
        """None once every line has run."""
        _, unseen, on_line = self._followed.get(id(code)) or self._follow(code)
        return on_line if unseen else None

    def _follow(self, code: CodeType) -> tuple[CodeType, set[int], _Trace]:
        unseen = {line for *_, line in code.co_lines() if line}
        if len(unseen) > 1 and code.co_flags & CO_NEWLOCALS and code.co_name.isidentifier():
            unseen.discard(code.co_firstlineno)  # the `def`, for which no event comes

        def on_line(frame: FrameType, event: str, argument: object) -> _Trace:
            if frame.f_lineno in unseen and event == "line":
                self._recorder.reach(code.co_filename, frame.f_lineno)
                unseen.discard(frame.f_lineno)
            return on_line

        followed = self._followed[id(code)] = code, unseen, on_line
        return followed

    def enter_thread(self, frame: FrameType, event: str, argument: object) -> Any:
        self.resume()
        return self._on_call(frame, event, argument)

    def resume(self) -> None:
        hook = Hook(self._on_call)
        self._thread.alarm = weakref.ref(hook, partial(self._on_loss, threading.get_ident()))
        set_trace(hook)

    def finish(self) -> None:
        """Python is about to empty the modules, ours among them, and will still close the program's generators."""
        self._thread.alarm = None
        if isinstance(get_trace(), Hook):
            set_trace(None)

    def leave_import(self, release: Callable[..., None], lock: Any, /, *details: object) -> None:
        release(lock, *details)
        if self._thread.importing == lock._name:
            self._thread.importing = None
            if get_trace() is None:
                self.resume()
            else:
                self._recorder.give_up()

    def _enter_module(self, frame: FrameType) -> None:
        filename = frame.f_code.co_filename
        spec: Any = frame.f_globals.get("__spec__")
        if self._recorder.lines[filename] is not None:
            self._recorder.enter_module(filename)
        # `dataclass` and others run generated text in the globals of a module of the user's.
        elif getattr(spec, "_initializing", False) and spec.origin == filename:
            self._thread.importing, self._thread.alarm = spec.name, None
            set_trace(None)

    def _on_loss(self, thread: int, hook: object) -> None:
        has_ended = thread != threading.get_ident() or sys._getframe().f_back is None
        if not has_ended:
            self._recorder.give_up()
