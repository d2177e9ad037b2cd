"""Where a new interpreter joins a run. `miscast.pth` calls `join` when the run's variable is set."""

import atexit
import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import CodeType, TracebackType
from typing import Any

from miscast.runtime.interpreter.imports import make_way_for
from miscast.runtime.launch import main_module
from miscast.runtime.program import Program
from miscast.runtime.records.plan import TRIAL_VARIABLE, VARIABLE, load_plan
from miscast.runtime.session import process, uncaught
from miscast.runtime.session.host import Session


def join() -> None:
    if process.current is not None:  # a virtual environment's .pth files may be read twice
        return
    try:
        plan = load_plan(os.environ[VARIABLE])
    except OSError:  # the run is over
        return
    trial = os.environ.get(TRIAL_VARIABLE)
    path = sys.path[:]
    if find_spec("wrapt") is None:  # it may be in a folder that `site`, or a later .pth file, has yet to add
        sys.path += plan.dependency_path
    try:
        if trial:
            from miscast.runtime.trial import holding

            holding.hold(trial)
        session = process.watch(plan)
    finally:
        sys.path[:] = path
    _watch_main_thread(session)
    script = os.path.realpath(sys.argv[0])
    if script in plan.overlay or (trial and os.path.isfile(script) and not script.endswith((".zip", ".pyz"))):
        _take_over_script(script)
    elif not sys.flags.safe_path:
        make_way_for(os.path.dirname(script) if os.path.isfile(script) else os.getcwd())


def _watch_main_thread(session: Session) -> None:
    usual = sys.excepthook
    taken = False

    def on_error(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        nonlocal taken
        # The program may call the hook itself, to print an error that it has caught.
        if error is getattr(sys, "last_value", None):
            taken = True
            uncaught.take(session, error)
            if uncaught.is_excused(session, error):
                return
            traceback = error.__traceback__
        usual(kind, error, traceback)

    def on_exit() -> None:
        """Covers a program that put its own hook in place of ours."""
        error = getattr(sys, "last_value", None)
        if not taken and isinstance(error, Exception) and _reached_the_top(error):
            uncaught.take(session, error)

    sys.excepthook = on_error
    atexit.register(on_exit)


def _reached_the_top(error: BaseException) -> bool:
    """Test runners and shells set `sys.last_value` too, for errors that they caught."""
    return error.__traceback__ is not None and error.__traceback__.tb_frame.f_back is None


def _take_over_script(script: str) -> None:
    """Make a starting interpreter run `script` as this process sees it: from the overlay, or from a trial's shadow.

    It would read the file in C. But first it asks the path hooks whether the file is an archive, and if one says so
    it runs the `__main__` which that hook finds.
    """

    def hook(path: str) -> Any:
        if os.path.realpath(path) != script:
            raise ImportError(path)
        sys.path_hooks.remove(hook)
        return _ScriptRunner()

    sys.path_hooks.insert(0, hook)


class _ScriptRunner:
    """The finder and the loader of a `__main__` that calls `run_script`."""

    def find_spec(self, name: str, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "__main__" else None  # type: ignore[arg-type]

    def get_code(self, name: str) -> CodeType:
        return compile(f"import {__name__} as children; children.run_script()", __file__, "exec")


def run_script() -> None:
    sys.path_importer_cache.pop(sys.path.pop(0), None)
    main_module.prepare(Program(sys.argv[0], tuple(sys.argv[1:])))()
