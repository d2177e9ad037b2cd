"""Takes a program from its first line to its exit handlers, as the interpreter would."""

import atexit
import gc
import os
import re
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from io import FileIO  # bound now, because the program may mock `open`

from miscast.runtime.interpreter import tracebacks
from miscast.runtime.interpreter.exits import as_c_int, exit_at_once, flush_streams
from miscast.runtime.interpreter.imports import own_imports
from miscast.runtime.interpreter.termination import last_word
from miscast.runtime.launch import main_module
from miscast.runtime.program import Program, UsageError
from miscast.runtime.records.events import Crash, Exit
from miscast.runtime.session import uncaught
from miscast.runtime.session.adapters import ADAPTERS
from miscast.runtime.session.host import Session
from miscast.source.cells import CELLS
from miscast.source.ownership import IS_USER_FILE, disown_callers

INTERRUPTED = -signal.SIGINT
STATUS_MASK = 0xFF if os.name == "posix" else 0xFFFFFFFF
_INDENTED_IMPORT = rf"(?m)^[ \t]+(import|from) ({'|'.join(ADAPTERS)})\b".encode()


def execute(program: Program, session: Session, debug: Callable[[BaseException], None] | None = None) -> int:
    """Returns the program's exit status, or `INTERRUPTED`. A fork of the program may return from here too."""
    disown_callers()
    with ExitStack() as limits:
        if session.settings.counts_steps:
            from miscast.runtime.session.stopping import ending_after_a_stop

            limits.enter_context(ending_after_a_stop(session.journal.folder))
        if session.settings.follows_lines and _imports_a_framework_late(program):
            session.record_lines()
        return _execute(program, session, debug)


def _imports_a_framework_late(program: Program) -> bool:
    """Most scripts do it at the top. From inside `main`, it would be too late to tell which functions have run."""
    with suppress(OSError):
        if not program.is_module and os.path.isfile(program.target):
            with FileIO(program.target) as file:
                return bool(re.search(_INDENTED_IMPORT, file.readall()))
    return False


def _execute(program: Program, session: Session, debug: Callable[[BaseException], None] | None) -> int:
    pid, error = os.getpid(), None
    gc.freeze()  # else our own objects bring forward a full collection of the framework's, which costs 5% of a start
    try:
        main_module.prepare(program)()
    except UsageError:
        raise
    except BaseException as caught:
        error = caught  # handled outside, so that hooks and the debugger see no exception in flight
    if error is None:
        status = 0
    elif isinstance(error, SystemExit):
        status = _exit_status(error)
        uncaught.conclude_exit(session, error)
    else:
        status = _crash(session, error, is_first_process=os.getpid() == pid)
        if debug and isinstance(error, Exception) and os.getpid() == pid:
            debug(error)
    if not (status > 0 and session.settings.timeout and os.getpid() == pid):
        return _shut_down(status)
    # A thread that lingers until the timeout must not turn a failure into a death by signal.
    session.journal.add(Exit(status), Exit)
    with last_word(lambda number: exit_at_once(status)):
        return _shut_down(status)


def exit_as(status: int) -> int:
    """The status to exit with. After Ctrl-C, the interpreter flushes the program's files and dies of the signal."""
    if status == INTERRUPTED:
        sys.excepthook = lambda *details: None
        raise KeyboardInterrupt
    return as_c_int(status)


def _exit_status(stop: SystemExit) -> int:
    if stop.code is None or isinstance(stop.code, int):
        return int(stop.code or 0) & STATUS_MASK
    with suppress(Exception):
        print(stop.code, file=sys.stderr)
    return 1


def _crash(session: Session, error: BaseException, *, is_first_process: bool) -> int:
    explained = uncaught.take(session, error)
    is_excused = uncaught.is_excused(session, error)
    if is_first_process:
        with own_imports():
            summary = tracebacks.summary_of(error)
        session.journal.add(Crash(summary, tracebacks.user_stack(error)), Crash)
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
    is_quiet = explained and ((is_first_process and sys.excepthook is sys.__excepthook__) or is_excused)
    if not is_quiet:
        if explained and not _is_users_hook():  # such as that of a distributed run, which prints it for every rank
            BaseException.with_traceback(error, tracebacks.without_libraries(error))
        try:
            _excepthook()(type(error), error, error.__traceback__)
        except SystemExit as stop:
            return _exit_status(stop)
        except BaseException as hook_error:
            tracebacks.strip_our_frames(hook_error)
            print("Error in sys.excepthook:", file=sys.stderr)
            sys.__excepthook__(type(hook_error), hook_error, hook_error.__traceback__)
            print("\nOriginal exception was:", file=sys.stderr)
            sys.__excepthook__(type(error), error, error.__traceback__)
    return INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1


def _is_users_hook() -> bool:
    code = getattr(sys.excepthook, "__code__", None)
    return code is not None and IS_USER_FILE[code.co_filename]


def _excepthook() -> Callable[..., object]:
    """Before 3.13, Python's own hook quotes only lines that it can read from a file, and a cell has none."""
    if not (CELLS and sys.excepthook is sys.__excepthook__):
        return sys.excepthook
    with own_imports():
        from traceback import print_exception
    return print_exception


def _shut_down(status: int) -> int:
    """The interpreter's own first steps at exit. Threads and exit handlers can still commit faults."""
    try:
        threading._shutdown()  # type: ignore[attr-defined]
    except KeyboardInterrupt:
        status = INTERRUPTED
    atexit._run_exitfuncs()
    flush_streams()
    return status
