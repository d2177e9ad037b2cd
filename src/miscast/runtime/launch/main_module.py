"""Runs a script, a folder, a module or a notebook as `__main__`."""

import builtins
import io
import marshal
import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import PathFinder, SourceFileLoader, SourcelessFileLoader
from importlib.util import find_spec
from types import CodeType, ModuleType

from miscast.runtime.interpreter.imports import make_way_for
from miscast.runtime.program import Program, UsageError

_PYC_HEADER_BYTES = 16


def check(program: Program) -> None:
    """Raise a `UsageError` if the program cannot be started. Runs none of its code."""
    if program.is_module:
        if not _module_exists(program.target.partition(".")[0]):
            raise UsageError(f"no module named {program.target!r}")
    elif os.path.isdir(program.target):
        if not PathFinder.find_spec("__main__", [program.target]):
            raise UsageError(f"cannot run {program.target!r}: the folder has no __main__.py")
    elif not os.path.exists(program.target):
        raise UsageError(f"cannot open {program.target!r}: no such file")
    elif not os.access(program.target, os.R_OK):
        raise UsageError(f"cannot open {program.target!r}: permission denied")
    elif program.is_notebook:
        from miscast.runtime.notebook import kernel

        kernel.read(program.target)


def prepare(program: Program) -> Callable[[], None]:
    """Returns the call that becomes the program. Expects `sys.path` without the entry that python adds for its script.

    The caller makes that call, since frameworks walk the whole stack, and pay for each frame beneath the program.
    """
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    if sys.version_info < (3, 14):
        main.__annotations__ = {}
    sys.argv = ["-m" if program.is_module else program.target, *program.arguments]
    path = os.path.join(os.getcwd(), program.target)
    if program.is_module:
        return partial(_run_module, main, program.target, None if sys.flags.safe_path else os.getcwd())
    if os.path.isdir(path) or path.endswith((".zip", ".pyz")):
        return partial(_run_module, main, "__main__", path)
    if program.is_notebook:
        return partial(_run_notebook, main, program.target)
    return partial(exec, _load_file(main, path), vars(main))


def _module_exists(name: str) -> bool:
    here = [] if sys.flags.safe_path else [os.getcwd()]
    try:
        return bool(name and (PathFinder.find_spec(name, here) or find_spec(name)))
    except (ImportError, ValueError):
        return False


def _enter(main: ModuleType, folder: str | None) -> None:
    if folder is not None:
        make_way_for(folder)
        sys.path.insert(0, folder)
    sys.modules["__main__"] = main


def _run_module(main: ModuleType, name: str, folder: str | None) -> None:
    import runpy

    _enter(main, folder)
    try:
        # This is the function that the interpreter itself calls for -m.
        runpy._run_module_as_main(name, alter_argv=name != "__main__")  # type: ignore[attr-defined]
    except SystemExit as stop:
        if isinstance(stop.__context__, runpy._Error):  # type: ignore[attr-defined]
            raise UsageError(str(stop.__context__)) from None
        raise


def _run_notebook(main: ModuleType, target: str) -> None:
    from miscast.runtime.notebook import kernel

    path, book = os.path.abspath(target), kernel.read(target)
    _enter(main, os.path.dirname(path))
    kernel.run(main, path, book)


def _load_file(main: ModuleType, path: str) -> CodeType:
    with io.open_code(path) as file:
        content = file.read()
    compiled = path.endswith(".pyc")
    loader = (SourcelessFileLoader if compiled else SourceFileLoader)("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    _enter(main, None if sys.flags.safe_path else os.path.dirname(os.path.realpath(path)))
    return marshal.loads(content[_PYC_HEADER_BYTES:]) if compiled else compile(content, path, "exec", dont_inherit=True)
