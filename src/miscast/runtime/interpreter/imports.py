"""Keeps our imports and the program's apart when it has a `random.py` or a `rich.py` of its own."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from types import ModuleType

_DEPENDENCIES = frozenset(
    {"attr", "charset_normalizer", "cramjam", "markdown_it", "mdurl", "pygments", "rich", "wrapt"}
)

_folders: list[str] = []
_clashes: set[str] = set()
_set_aside: dict[str, ModuleType] = {}
_lock = threading.RLock()
_inside = False


def make_way_for(folder: str) -> None:
    """Forget the modules that we imported and that `folder` would have supplied under plain python."""
    try:
        entries = os.listdir(folder)
    except OSError:
        return
    loaded_by_python = {*takewhile(lambda name: name != "miscast", list(sys.modules)), *sys.builtin_module_names}
    for entry in entries:
        name = entry.removesuffix(".py")
        if name in loaded_by_python or not (name in sys.stdlib_module_names or name in _DEPENDENCIES):
            continue
        if entry != name or os.path.isfile(os.path.join(folder, entry, "__init__.py")):
            _clashes.add(name)
    _folders.append(os.path.realpath(folder))
    _set_aside.update(_take_clashing_modules())


@contextmanager
def own_imports() -> Iterator[None]:
    """Inside, an import finds the library's module and not the program's. Does nothing unless a name clashes."""
    global _inside
    if not _clashes:
        yield
        return
    with _lock:
        if _inside:
            yield
            return
        path, theirs = sys.path, _take_clashing_modules()
        sys.path = [entry for entry in path if os.path.realpath(entry) not in _folders]
        sys.modules.update(_set_aside)
        _inside = True
        try:
            yield
        finally:
            _inside = False
            _set_aside.update(_take_clashing_modules())
            sys.modules.update(theirs)
            sys.path = path


def _take_clashing_modules() -> dict[str, ModuleType]:
    if not _clashes:
        return {}
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in _clashes}
