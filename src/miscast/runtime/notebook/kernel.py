"""Runs a saved notebook from top to bottom, as a fresh kernel would. IPython is started only if a cell needs it."""

import __future__

import ast
import builtins
import inspect
import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import cache, partial
from importlib.util import find_spec
from types import CodeType, ModuleType
from typing import Any

from miscast.frameworks.common.patches import Patches
from miscast.runtime.notebook import colab, results
from miscast.runtime.program import UsageError
from miscast.runtime.session import process, uncaught
from miscast.source import cells
from miscast.source.notebooks import CodeCell, Notebook, NotebookError

_IMPORTS_IPYTHON = re.compile(r"\b(from|import) [\w, ]*\bIPython\b")
_NEED_A_RUNNING_LOOP = frozenset({"create_task", "get_running_loop"})


def read(target: str) -> Notebook:
    """Raises a `UsageError` if the notebook cannot be run."""
    try:
        with io.open_code(os.path.abspath(target)) as file:
            notebook = Notebook(file.read())
    except NotebookError as error:
        raise UsageError(f"cannot run {target!r}: {error}") from None
    needy = next((cell for cell in notebook.cells if cell.python.commands or _captured_name(cell)), None)
    if needy and not find_spec("IPython"):
        raise UsageError(f"cannot run {target!r}: the magics in cell {needy.number} need IPython (pip install ipython)")
    return notebook


def publish(target: str) -> None:
    """Make the cells known to a process that reports on the notebook without running it."""
    for cell in read(target).cells:
        cell.publish(os.path.abspath(target))


def run(main: ModuleType, path: str, notebook: Notebook) -> None:
    cells.CELLS.pop(path, None)  # a forked trial has those of the process that reports
    os.chdir(os.path.dirname(path))
    os.environ.setdefault("MPLBACKEND", "agg")  # in a notebook, `plt.show()` waits for no window
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a kernel prints any text, whatever the locale
    vars(main).update(get_ipython=partial(_shell, main))
    vars(builtins).setdefault("display", results.display)
    kernel = _Kernel(main, path, notebook)
    Patches().when_imported("tqdm.notebook", _use_text_bars)
    for cell in notebook.cells:
        try:
            with suppress(*([Exception] if "raises-exception" in cell.tags else [])):
                kernel.run(cell)
        except SystemExit as stop:
            has_more = any(later.source.strip() for later in notebook.cells if later.number > cell.number)
            if has_more and process.current and not uncaught.is_our_stop(stop):
                process.current.unchecked(f"cell {cell.number} exited, so the cells after it never ran")
            raise


def _use_text_bars(module: ModuleType) -> None:
    """A widget needs ipywidgets, and a browser to be seen in."""

    class TextBar(module.std_tqdm):  # type: ignore[name-defined, misc]
        def __init__(self, *args: Any, display: bool = True, ncols: object = None, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)  # a widget's width is in pixels or per cent

    vars(module).update(tqdm=TextBar, tqdm_notebook=TextBar)


class _Kernel:
    def __init__(self, main: ModuleType, path: str, notebook: Notebook) -> None:
        self._main, self._path = main, path
        self._flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._count = 0
        self._loop: Any = None
        self._installing_cell: int | None = None
        self._awaits = any(re.search(r"\b(await|async)\b", cell.source) for cell in notebook.cells)
        has_results = any(results.are_read_in(cell.python.parse()) for cell in notebook.cells)
        self._results = results.Results(vars(main)) if has_results else None

    def run(self, cell: CodeCell) -> None:
        self._count += bool(cell.source.strip())
        self._note_installs(cell)
        code = self._compile(cell)
        self._flags |= code.co_flags & __future__.annotations.compiler_flag
        if _IMPORTS_IPYTHON.search(cell.source) and find_spec("IPython"):
            _shell(self._main)  # else IPython's own `get_ipython` gives None
        try:
            with _captured(cell, self._main):
                self._execute(code)
        except Exception as error:
            reason = "raises-exception" not in cell.tags and colab.excuse_for(error, self._installing_cell)
            if reason and process.current:
                process.current.excuse(error, f"cell {cell.number} could not run: {reason}")
            raise
        if self._results:
            self._results.keep(self._count)

    def _note_installs(self, cell: CodeCell) -> None:
        for command in cell.python.installs:
            self._installing_cell = self._installing_cell or cell.number
            if process.current:
                process.current.notice(f"cell {cell.number}: skipped `{ascii(command)[1:-1]}`, which changes packages")

    def _compile(self, cell: CodeCell) -> CodeType:
        """The joined source grows as cells run, so the last definition in it is the one in force."""
        python, place = cell.python, cell.publish(self._path)
        lines = [(place.heading + line, 0) for line in range(1, len(python.lines) + 1)]
        cells.COMPILED[place.name] = cells.Compiled(self._path, lines)
        source: str | ast.Module = "\n".join(python.lines)
        uses_colab = "colab" in cell.source and "google" in cell.source
        if (python.heading or uses_colab or self._results) and (tree := python.parse()):
            source = ast.increment_lineno(tree, -1)
            if python.heading:
                source.body[:1] = vars(source.body[0])["body"]
            if self._results:
                self._results.catch(source, python.lines)
            if uses_colab:
                source = colab.redirect_imports(source)
        code: CodeType = compile(source, place.name, "exec", self._flags, dont_inherit=True)
        return code

    def _execute(self, code: CodeType) -> None:
        """A kernel's loop is always running. Ours runs only for cells that need it, so `asyncio.run` works too."""
        variables = vars(self._main)

        async def in_the_loop() -> None:
            eval(code, variables)

        if self._awaits:
            import asyncio

            self._loop = self._loop or asyncio.new_event_loop()
            asyncio.set_event_loop(self._loop)  # `asyncio.run` unsets it
        if self._loop and code.co_flags & inspect.CO_COROUTINE:
            self._loop.run_until_complete(eval(code, variables))
        elif self._loop and not _NEED_A_RUNNING_LOOP.isdisjoint(code.co_names):
            self._loop.run_until_complete(in_the_loop())
        else:
            eval(code, variables)


def _captured_name(cell: CodeCell) -> str | None:
    return next((word for word in (cell.python.capture or "").split() if word.isidentifier()), None)


@contextmanager
def _captured(cell: CodeCell, main: ModuleType) -> Iterator[None]:
    options = (cell.python.capture or "").split()
    stdout, stderr = (
        cell.python.capture is not None and f"--no-{name}" not in options for name in ("stdout", "stderr")
    )
    with ExitStack() as stack:
        if name := _captured_name(cell):
            from IPython.utils.capture import capture_output

            vars(main)[name] = stack.enter_context(capture_output(stdout, stderr))
        else:
            for redirect in [redirect_stdout] * stdout + [redirect_stderr] * stderr:
                stack.enter_context(redirect(io.StringIO()))
        yield


@cache
def _shell(main: ModuleType) -> Any:
    from miscast.runtime.notebook import shell

    return shell.start(main)
