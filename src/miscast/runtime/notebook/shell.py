"""The IPython shell behind a saved notebook's magics, which differs from the base class as a kernel's does."""

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from miscast.runtime.notebook import gpu
from miscast.runtime.session import process, uncaught
from miscast.source.magics import SHELL_MAGICS


def start(main: ModuleType) -> Any:
    """A kernel defines `open`, `In` and `Out` before the first cell. This shell starts later, so the cells' own win."""
    defined = dict(vars(main))
    shell: Any = _Shell.instance(user_module=main, config=Config({"HistoryManager": {"enabled": False}}))
    vars(main).update(defined)
    shell.register_magic_function(lambda line: shell.system(line), "line", "shell")  # Colab's
    for name, program in SHELL_MAGICS.items():
        shell.register_magic_function(partial(_run_script, shell.find_cell_magic(program)), "cell", name)
    return shell


class _Shell(InteractiveShell):
    def init_virtualenv(self) -> None:
        """The packages are those of this interpreter, whichever environment is activated."""

    def enable_gui(self, gui: object = None) -> None:
        """There is no window to serve."""

    def var_expand(self, cmd: str, depth: int = 0, *args: Any, **kwargs: Any) -> str:
        """Every `!` command comes through here."""
        return _for_this_machine(super().var_expand(cmd, depth + 1, *args, **kwargs))  # type: ignore[no-untyped-call]

    def ask_exit(self) -> None:
        sys.exit()

    def showtraceback(self, exc_tuple: Any = None, *args: Any, **kwargs: Any) -> None:
        """`%run` and its kin show an error and carry on, though the user did not catch it."""
        error = exc_tuple[1] if exc_tuple else sys.exception()
        if isinstance(error, Exception) and process.current:
            if uncaught.take(process.current, error):
                return
            exc_tuple = (type(error), error, error.__traceback__)
        super().showtraceback(exc_tuple, *args, **kwargs)


def _for_this_machine(command: str) -> str:
    return gpu.answered(command, process.current.settings) if process.current else command


def _run_script(magic: Callable[[str, str], Any], line: str, cell: str) -> Any:
    return magic(line, _for_this_machine(cell))
