"""The shape of an intercepted call, and the tensors in it."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Size, Tensor

Function = Callable[..., Any]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Handler = Callable[[Function, Args, Kwargs], Any]

UNREPAIRED: Any = object()
"""Stands for the result of a call that failed and was not repaired."""

_MAX_REMEMBERED_TYPES = 4096


class _IsSequence(dict[type, bool | None]):
    """False for a tensor type, True for a list or tuple, None for the rest. `isinstance` costs three times as much."""

    def __missing__(self, cls: type) -> bool | None:
        answer = False if issubclass(cls, Tensor) else issubclass(cls, list | tuple) or None
        if len(self) < _MAX_REMEMBERED_TYPES:
            self[cls] = answer
        return answer


_IS_SEQUENCE = _IsSequence({Size: None})


def name_of(func: Function) -> str:
    """`add` for a function or method, and `device` for a property's getter or setter."""
    name: str = getattr(func, "__name__", "")
    if name in ("__get__", "__set__", "__delete__"):
        descriptor = getattr(func, "__self__", None)
        return str(getattr(getattr(descriptor, "fget", descriptor), "__name__", name))
    return name


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    """The tensors among the values, looking inside lists and tuples."""
    found = []
    for value in values:
        is_sequence = _IS_SEQUENCE[type(value)]
        if is_sequence is False:
            found.append(value)
        elif is_sequence:
            found += tensors_in(value)
    return found


def argument(args: Args, kwargs: Kwargs, position: int, *names: str) -> Any:
    """The argument given at a position or under one of its names, or None."""
    if position < len(args):
        return args[position]
    return next((kwargs[name] for name in names if name in kwargs), None)


def map_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    """The value with each tensor changed, looking inside plain lists, tuples and dicts."""
    if isinstance(value, Tensor):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(map_tensors(change, item) for item in value)
    if type(value) is dict:
        return {key: map_tensors(change, item) for key, item in value.items()}
    return value


def call_through(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """The handler of a function that makes no tensor and takes any device."""
    return func(*args, **kwargs)


def nothing(*args: object, **kwargs: object) -> None:
    """Stands in for a function that has nothing to do on a virtual device."""
