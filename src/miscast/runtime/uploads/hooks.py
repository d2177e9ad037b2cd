"""Wrapping a function of a library that the program may never import."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from miscast.frameworks.common.patches import Patches

Around = Callable[..., Any]


def wrap_on_import(patches: Patches, module: str, names: str, around: Around) -> None:
    """`names` is like `"post Session.post"`. One that is absent belongs to another version, or to a namesake."""
    patches.when_imported(module, partial(wrap_present, patches, names, around))


def wrap_present(patches: Patches, names: str, around: Around, module: ModuleType) -> None:
    for dotted in names.split():
        holder, _, name = dotted.rpartition(".")
        owner = getattr(module, holder, None) if holder else module
        if owner is not None and callable(getattr(owner, name, None)):
            is_class_method = isinstance(vars(owner).get(name), classmethod)
            patches.wrap(owner, name, around)
            if is_class_method:  # what was wrapped is bound already
                patches.set(owner, name, staticmethod(getattr(owner, name)))


def arguments_of(function: Callable[..., Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
    """The arguments that a call gives, by name."""
    from inspect import signature

    return signature(function).bind(*args, **kwargs).arguments
