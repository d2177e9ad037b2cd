"""Puts the current process under watch, whether it is the program's first or one of its children."""

import os
import threading
from collections.abc import Callable
from functools import partial, wraps
from types import ModuleType
from typing import Any

from miscast.frameworks.common import collector
from miscast.frameworks.common.patches import Patches
from miscast.runtime.interpreter import tracebacks
from miscast.runtime.interpreter.quick_import import QuickImport
from miscast.runtime.records import marks
from miscast.runtime.records.journal import Journal
from miscast.runtime.records.plan import VARIABLE, Plan
from miscast.runtime.session import child_endings, uncaught
from miscast.runtime.session.host import Session
from miscast.source import ownership

current: Session | None = None


def watch(plan: Plan, *, reports: bool = False) -> Session:
    """`reports` says that this process will write the report."""
    global current
    leave()
    os.environ[VARIABLE] = plan.folder
    session = current = Session(plan.settings, Journal(plan.folder, shared=not reports))
    if not plan.program.is_module:
        ownership.claim(os.path.join(plan.start, plan.program.target))
    if plan.overlay:
        from miscast.runtime.session import overlay

        overlay.install(plan.overlay)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=session.continue_in_fork)
    if plan.settings.recorded_calls is not None:
        from miscast.frameworks.common import recording

        recording.start(plan.folder, plan.settings.recorded_calls)
    hook_errors(session, Patches())
    child_endings.Children(session).watch()
    QuickImport("torch", partial(marks.leave, plan.folder, marks.IMPORTS_TORCH)).install()
    if plan.settings.dry:
        collector.freeze_opening_imports()
    session.start()
    return session


def hook_errors(session: Session, patches: Patches) -> None:
    """Take the errors that end a thread or a `multiprocessing` child, and keep out of those that the program prints."""
    patches.when_imported("traceback", partial(tracebacks.hide_our_frames, patches))
    patches.set(threading, "excepthook", partial(_on_thread_error, session, threading.excepthook))
    patches.when_imported("multiprocessing.process", partial(_watch_process_targets, session, patches))


def leave() -> None:
    """Stop serving an outer run, because this process is a `miscast` command with a report of its own."""
    global current
    if current is not None:
        current.stop()
        current = None
    os.environ.pop(VARIABLE, None)


def _on_thread_error(session: Session, usual: Callable[[Any], object], details: Any) -> None:
    error = details.exc_value
    if isinstance(error, Exception):
        uncaught.take(session, error)
        if uncaught.is_excused(session, error):
            return
        details = threading.ExceptHookArgs((details.exc_type, error, error.__traceback__, details.thread))
    usual(details)


def _watch_process_targets(session: Session, patches: Patches, module: ModuleType) -> None:
    """multiprocessing prints a child's error itself and leaves by `os._exit`, so no hook of Python's sees it."""
    bootstrap = module.BaseProcess._bootstrap

    @wraps(bootstrap)
    def watched_bootstrap(process: Any, *args: Any, **kwargs: Any) -> Any:
        process.run = partial(_run_target, session, process.run)
        return bootstrap(process, *args, **kwargs)

    patches.set(module.BaseProcess, "_bootstrap", watched_bootstrap)


def _run_target(session: Session, run: Callable[[], object]) -> None:
    try:
        run()
    except Exception as error:
        uncaught.take(session, error)
        if uncaught.is_excused(session, error):
            raise SystemExit(1) from None
        raise
    except SystemExit as stop:
        uncaught.conclude_exit(session, stop)
        raise
    finally:
        session.settle()
