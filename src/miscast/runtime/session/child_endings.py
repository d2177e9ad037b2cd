"""Notices a Python child of the user's that is killed or fails, of which its parent need say nothing.

A library answers for the children that it starts: it raises when a worker is lost, and expects a probe to fail.
"""

import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from time import time_ns
from types import FrameType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from miscast.frameworks.common.patches import Patches
from miscast.model.places import Span
from miscast.runtime.records.events import LostChild
from miscast.runtime.session.host import Session
from miscast.source.ownership import IS_USER_FILE, is_miscast_file
from miscast.source.positions import span_of
from miscast.source.sites import site_at

_RUNS_PYTHON = (
    r"(?:^|[;&|(\n]|\bsh -\w*c )\s*(?:\w+=\S* +)*(?:\S*[/\\])?"
    r"(?:python[\d.]*(?:\.exe)?|torchrun|accelerate|deepspeed|\S+\.py)['\"]?(?!\S)(?! -m pip\b)"
)
_Call = Callable[..., Any]


class _Start(NamedTuple):
    place: Span
    when: int


def watch(session: Session, patches: Patches) -> None:
    children = _Children(session, patches)
    patches.when_imported("subprocess", children.watch_commands)
    patches.when_imported("multiprocessing.process", children.watch_processes)
    for name, around in (("system", children.run_shell), ("kill", children.signal), ("killpg", children.signal_group)):
        if hasattr(os, name):
            patches.wrap(os, name, around)
            getattr(os, name).__module__ = "os"  # where pickle looks for it, as in `pool.map(os.system, commands)`


class _Children:
    def __init__(self, session: Session, patches: Patches) -> None:
        self._session, self._patches = session, patches
        self._running: WeakKeyDictionary[Any, _Start] = WeakKeyDictionary()  # by either module's `Popen`
        self._kinds: set[type] = set()

    def watch_commands(self, module: ModuleType) -> None:
        self._patches.wrap(module.Popen, "__init__", self._start_command)

    def watch_processes(self, module: ModuleType) -> None:
        self._patches.wrap(module.BaseProcess, "start", self._start_process)

    def run_shell(self, system: _Call, /, command: Any) -> Any:
        start = _users_start() if _runs_python(command) else None
        status = system(command)
        if start and status > 0:
            self._note(start, os.waitstatus_to_exitcode(status) if os.name == "posix" else status)
        return status

    def signal(self, kill: _Call, pid: int, number: int, /) -> None:
        if number:
            self._forget(lambda child: pid in (child, -child))
        kill(pid, number)

    def signal_group(self, kill: _Call, group: int, number: int, /) -> None:
        if number and sys.platform != "win32":
            self._forget(lambda child: os.getpgid(child) == group)
        kill(group, number)

    def _forget(self, is_meant: Callable[[int], bool]) -> None:
        """However a child answers the program's own signal, it was ended on purpose."""
        for reference in self._running.keyrefs():
            with suppress(OSError):
                if (child := reference()) and is_meant(child.pid):
                    self._running.pop(child, None)

    def _start_command(self, start: _Call, child: Any, /, *args: Any, **kwargs: Any) -> None:
        started = _users_start()
        start(child, *args, **kwargs)
        if started and _runs_python(child.args):
            self._follow(child, started)

    def _start_process(self, start: _Call, process: Any, /) -> None:
        started = _users_start()
        start(process)
        if started:
            self._follow(process._popen, started)  # every way of learning the status goes through it

    def _follow(self, child: Any, start: _Start) -> None:
        self._running[child] = start
        if (kind := type(child)) not in self._kinds:
            self._kinds.add(kind)
            for name, around in (
                ("poll", self._ask),
                ("wait", self._ask),
                ("terminate", self._end),
                ("kill", self._end),
            ):
                self._patches.wrap(kind, name, around)

    def _ask(self, ask: _Call, child: Any, /, *args: Any, **kwargs: Any) -> Any:
        status = ask(child, *args, **kwargs)
        if status is not None and (start := self._running.pop(child, None)) and status:
            self._note(start, status)
        return status

    def _end(self, end: _Call, child: Any, /) -> Any:
        child.poll()  # it may have died before
        self._running.pop(child, None)
        return end(child)

    def _note(self, start: _Start, status: int) -> None:
        self._session.journal.note(LostChild(*start, status), (LostChild, start.place, status))


def _users_start() -> _Start | None:
    frame: FrameType | None = sys._getframe()
    while frame and (is_miscast_file(frame.f_code.co_filename) or frame.f_globals.get("__name__") == "subprocess"):
        frame = frame.f_back
    if frame is None or not IS_USER_FILE[frame.f_code.co_filename]:
        return None
    return _Start(span_of(site_at(frame.f_code, frame.f_lasti, None)), time_ns())


def _runs_python(command: Any) -> bool:
    words = command if isinstance(command, list | tuple) else [command]
    line = " ".join(os.fsdecode(word) for word in words if isinstance(word, str | bytes | os.PathLike))
    return bool(re.search(_RUNS_PYTHON, line.replace(sys.executable, "python")))  # its path may have spaces
