"""Attribute replacements that can be undone."""

from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

Function = Callable[..., Any]

_ABSENT = object()


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    def set(self, owner: Any, name: str, value: object) -> None:
        previous = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        if previous is _ABSENT:
            self.on_undo(lambda: delattr(owner, name))
        else:
            self.on_undo(lambda: setattr(owner, name, previous))

    def set_all(self, owner: Any, **values: object) -> None:
        for name, value in values.items():
            self.set(owner, name, value)

    def remove(self, owner: Any, name: str) -> None:
        """Take an attribute away, if the owner has it."""
        previous = vars(owner).get(name, _ABSENT)
        if previous is not _ABSENT:
            delattr(owner, name)
            self.on_undo(lambda: setattr(owner, name, previous))

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        """Replace a function or method with one that calls `around(original, *args, **kwargs)`."""
        original = getattr(owner, name)

        @wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs)

        self.set(owner, name, replacement)

    def when_imported(self, name: str, patch: Callable[[ModuleType], object]) -> None:
        """Patch an optional module as soon as the program has imported it, unless we were undone before that."""
        import wrapt

        waiting = [patch]  # wrapt cannot take a hook back
        self.on_undo(waiting.clear)
        wrapt.register_post_import_hook(lambda module: waiting and waiting.pop()(module), name)

    def on_undo(self, action: Callable[[], object]) -> None:
        self._undo.append(action)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()
