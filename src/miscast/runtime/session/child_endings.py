"""Notices a Python child of the user's that is killed or fails, of which its parent need say nothing.

A library answers for the children that it starts: it raises when a worker is lost, and expects a probe to fail.
"""

import os
import re
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from time import time_ns
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from miscast.frameworks.common.patches import Patches
from miscast.model.places import Span
from miscast.runtime.interpreter.hooks import wrap_on_import, wrap_present
from miscast.runtime.records.events import LostChild
from miscast.runtime.session.host import Session
from miscast.source.ownership import IS_USER_FILE
from miscast.source.positions import span_of
from miscast.source.sites import site_at

_RUNS_PYTHON = (
    r"(?:^|[;&|(\n]|\bsh -\w*c )\s*(?:\w+=\S* +)*(?:\S*[/\\])?"
    r"(?:python[\d.]*(?:\.exe)?|torchrun|accelerate|deepspeed|\S+\.py)['\"]?(?!\S)(?! -m pip\b)"
)
_GO_BETWEENS = sys.stdlib_module_names | {"IPython", "pexpect", "ptyprocess"}
_Call = Callable[..., Any]


class _Start(NamedTuple):
    place: Span
    when: int


class Children:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._running: WeakKeyDictionary[Any, _Start] = WeakKeyDictionary()  # by either module's `Popen`
        self._kinds: set[type] = set()

    def watch(self) -> None:
        wrap_on_import("subprocess", "Popen.__init__", self._start_command)
        wrap_on_import("multiprocessing.process", "BaseProcess.start", self._start_process)
        for name, around in (("system", self._run_shell), ("kill", self._signal), ("killpg", self._signal_group)):
            wrap_present(name, around, os)

    def _run_shell(self, system: _Call, /, command: Any) -> Any:
        start = _start_at(starter()) if _runs_python(command) else None
        status = system(command)
        if start and status > 0:
            self._note(start, os.waitstatus_to_exitcode(status) if os.name == "posix" else status)
        return status

    def _signal(self, kill: _Call, pid: int, number: int, /) -> None:
        if number:
            self._forget(lambda child: pid in (child, -child))
        kill(pid, number)

    def _signal_group(self, kill: _Call, group: int, number: int, /) -> None:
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
        started = _start_at(starter())
        start(child, *args, **kwargs)
        if started and _runs_python(child.args):
            self._follow(child, started)

    def _start_process(self, start: _Call, process: Any, /) -> None:
        started = _start_at(starter(go_betweens=()))  # a pool answers for its workers
        start(process)
        if started:
            self._follow(process._popen, started)  # every way of learning the status goes through it

    def _follow(self, child: Any, start: _Start) -> None:
        self._running[child] = start
        if (kind := type(child)) not in self._kinds:
            self._kinds.add(kind)
            for around, names in ((self._ask, ("poll", "wait")), (self._end, ("terminate", "kill"))):
                for name in names:
                    Patches().wrap(kind, name, around)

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


def starter(go_betweens: Collection[str] = _GO_BETWEENS) -> FrameType | None:
    """The user's frame, if it starts this child itself or through those packages."""
    frame: FrameType | None = sys._getframe()
    while frame and not IS_USER_FILE[frame.f_code.co_filename]:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package != "miscast" and package not in go_betweens:
            return None
        frame = frame.f_back
    return frame


def words_of(command: Any) -> list[str]:
    """Of a command as `subprocess` takes it, or of a sequence of paths."""
    return [os.fsdecode(word) for word in ([command] if isinstance(command, str | bytes | os.PathLike) else command)]


def _start_at(frame: FrameType | None) -> _Start | None:
    return _Start(span_of(site_at(frame.f_code, frame.f_lasti, None)), time_ns()) if frame else None


def _runs_python(command: Any) -> bool:
    """Any Python, by the look of the command. A trial needs to know more: whether it is this interpreter."""
    with suppress(TypeError):
        line = " ".join(words_of(command)).replace(sys.executable, "python")  # its path may have spaces
        return bool(re.search(_RUNS_PYTHON, line))
    return False
