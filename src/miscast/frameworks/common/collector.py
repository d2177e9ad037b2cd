"""Keeps the garbage collector off objects that are no garbage. A large stack's imports make millions of those."""

import atexit
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import _bootstrap
from opcode import opmap
from types import FrameType
from typing import Any

from miscast.frameworks.common.patches import Patches
from miscast.source.ownership import IS_USER_FILE

_IMPORTING = (opmap["IMPORT_NAME"], opmap["IMPORT_FROM"])
_has_data = False


@contextmanager
def paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def freeze_opening_imports() -> None:
    """Later collections pass over what these made, and a forked worker does not copy it."""
    Patches().wrap(vars(_bootstrap)["_ModuleLockManager"], "__exit__", _after_import)
    atexit.register(gc.unfreeze)  # or a file that a module's variable holds might never be flushed


def note_data() -> None:
    """The program has a model or a GPU's memory. Frozen in a cycle, that would be counted for ever."""
    global _has_data
    _has_data = True


def _after_import(release: Callable[..., None], /, *args: Any) -> None:
    release(*args)
    if not _has_data and gc.get_count()[1] and _only_imports(sys._getframe()):
        gc.freeze()


def _only_imports(frame: FrameType | None) -> bool:
    """Whether the program's main module, and all of the user's code that it has led to, is at an `import`."""
    main = getattr(sys.modules.get("__main__"), "__dict__", None)
    is_from_main = False
    while frame is not None:
        code, is_main = frame.f_code, frame.f_globals is main
        if code.co_name == "<module>" and code.co_code[frame.f_lasti] in _IMPORTING:
            is_from_main |= is_main
        elif is_main or ("-packages" not in code.co_filename and IS_USER_FILE[code.co_filename]):
            return False
        frame = frame.f_back
    return is_from_main
