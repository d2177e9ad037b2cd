"""Finds the user's namespaces around a fault. Each adapter says which of their values a fix could name."""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

from miscast.model.scopes import Scope, Variable
from miscast.source.frames import Frame

MAX_FRAMES = 8
MAX_VARIABLES = 300

Namespaces = dict[tuple[str, str], Mapping[str, Any]]
"""By the file and name of their scope."""

Describe = Callable[[str, Any], Iterable[Variable]]


def nearest_of_the_users(frames: list[Frame]) -> list[Frame]:
    return list(islice((frame for frame in frames if frame.is_users), MAX_FRAMES))


def namespaces_of(frames: list[Frame]) -> Namespaces:
    """The locals and globals of the running frames, and `self` for the other methods of its class."""
    found: Namespaces = {}
    for frame in nearest_of_the_users(frames):
        file, function = frame.span.file, frame.span.function
        found.setdefault((file, ""), frame.frame.f_globals)
        if function:  # a comprehension shares the scope around it, and its variables come first
            found[file, function] = {**frame.variables, **found.get((file, function), {})}
        if "self" in frame.variables:
            found.setdefault((file, type(frame.variables["self"]).__qualname__), {"self": frame.variables["self"]})
    return found


def scopes_of(namespaces: Namespaces, describe: Describe) -> tuple[Scope, ...]:
    return tuple(Scope(file, name, _variables(each, describe)) for (file, name), each in namespaces.items())


def _variables(namespace: Mapping[str, Any], describe: Describe) -> tuple[Variable, ...]:
    named = [(name, value) for name, value in namespace.items() if name.isidentifier() and not name.startswith("__")]
    return tuple(islice((each for name, value in named for each in describe(name, value)), MAX_VARIABLES))
