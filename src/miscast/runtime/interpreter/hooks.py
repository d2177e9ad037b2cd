"""Wrapping a function of a library that the program may never import."""

from collections.abc import Callable
from functools import partial, wraps
from inspect import getattr_static, signature
from types import ModuleType
from typing import Any

from miscast.frameworks.common.patches import Patches

Around = Callable[..., Any]


def wrap_on_import(module: str, names: str, around: Around) -> None:
    """For good. `names` is like `"post Session.post"`, and `around` takes the original and then the arguments."""
    Patches().when_imported(module, partial(wrap_present, names, around))


def wrap_present(names: str, around: Around, module: ModuleType) -> None:
    """A name that is absent belongs to another version of the library, or to a namesake."""
    for path in names.split():
        *outer, name = path.split(".")
        owner: Any = module
        for part in outer:
            owner = getattr(owner, part, None)
        if owner is not None and callable(original := getattr(owner, name, None)):
            replacement = _replacement(original, around, module, path)
            is_static = isinstance(getattr_static(owner, name, None), staticmethod | classmethod)
            setattr(owner, name, staticmethod(replacement) if is_static else replacement)


def _replacement(original: Around, around: Around, module: ModuleType, path: str) -> Any:
    if isinstance(original, type):
        import wrapt

        # A proxy, so that `isinstance`, subclassing and annotations work as with the class.
        return wrapt.FunctionWrapper(original, lambda kind, _, args, kwargs: around(kind, *args, **kwargs))

    @wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    replacement.__module__, replacement.__qualname__ = module.__name__, path  # where pickle will look for it
    return replacement


def arguments_of(function: Callable[..., Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
    """The arguments that a call gives, by name."""
    return signature(function).bind(*args, **kwargs).arguments
