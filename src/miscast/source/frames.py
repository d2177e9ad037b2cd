"""A call stack, live or from a traceback, and the values of variables in it. No expression is ever evaluated."""

import ast
import sys
from collections import UserDict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from traceback import walk_stack
from types import FrameType, TracebackType
from typing import Any

from miscast.model.places import Span
from miscast.source.files import Code, code_at, tighten
from miscast.source.frame_locals import locals_of
from miscast.source.ownership import IS_USER_FILE
from miscast.source.positions import span_of
from miscast.source.sites import Site

UNKNOWN: Any = object()


@dataclass(frozen=True)
class Frame:
    frame: FrameType
    offset: int

    @property
    def is_users(self) -> bool:
        return IS_USER_FILE[self.frame.f_code.co_filename]

    @property
    def module(self) -> str:
        return str(self.frame.f_globals.get("__name__", ""))

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def function(self) -> str:
        return self.frame.f_code.co_name

    @cached_property
    def variables(self) -> dict[str, Any]:
        return locals_of(self.frame)

    @cached_property
    def span(self) -> Span:
        position = tighten(span_of(Site(self.frame.f_code, self.offset, None)))
        code = code_at(position)
        return position if code is None else code.span

    @property
    def code(self) -> Code | None:
        return code_at(self.span)

    @property
    def is_at_a_check(self) -> bool:
        return self.code is not None and isinstance(self.code.statement.node, ast.Raise | ast.Assert)

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        """The function's arguments as they are now, by position and by name."""
        code, variables = self.frame.f_code, self.variables
        count = code.co_argcount + code.co_kwonlyargcount
        named = {name: variables.get(name) for name in code.co_varnames[:count]}
        positional = list(named.values())[: code.co_argcount]
        has_args, has_kwargs = bool(code.co_flags & 0x04), bool(code.co_flags & 0x08)
        if has_args and isinstance(extra := variables.get(code.co_varnames[count]), (tuple, list)):
            positional += extra
        if has_kwargs and isinstance(more := variables.get(code.co_varnames[count + has_args]), dict):
            named |= more
        return positional, named

    def look_up(self, node: ast.AST) -> Any:
        """The value of a name, attribute or constant subscript, read from dictionaries; else `UNKNOWN`."""
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return self.variables.get(node.id, self.frame.f_globals.get(node.id, UNKNOWN))
        if isinstance(node, ast.Attribute):
            return stored_attributes(self.look_up(node.value)).get(node.attr, UNKNOWN)
        if isinstance(node, ast.Subscript):
            key = self.look_up(node.slice)
            return stored_items(self.look_up(node.value)).get(key, UNKNOWN) if type(key) in (str, int) else UNKNOWN
        return UNKNOWN


def stored_attributes(value: object) -> dict[str, Any]:
    """An object's attributes, without running a property. Modules keep some in dictionaries of their own."""
    try:
        stored = dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return {}
    for registry in ("_parameters", "_buffers", "_modules"):
        if isinstance(stored.get(registry), dict):
            stored |= stored.pop(registry)
    return stored


def stored_items(value: object) -> dict[Any, Any]:
    """The items of a dict, list or tuple, without running a `__getitem__`."""
    kind = type(value)
    if issubclass(kind, UserDict):
        return stored_items(stored_attributes(value).get("data"))
    if issubclass(kind, dict):
        return dict(dict.items(value))  # type: ignore[arg-type]
    for base in (list, tuple):
        if issubclass(kind, base):
            return dict(zip(range(10_000), base.__iter__(value), strict=False))  # type: ignore[arg-type]
    return {}


def live_frames() -> list[Frame]:
    """The running frames that are not miscast's, innermost first."""
    return _without_ours([Frame(frame, frame.f_lasti) for frame, _ in walk_stack(sys._getframe(1))])


def traceback_frames(traceback: TracebackType | None) -> list[Frame]:
    """The frames that an exception went through and that are not miscast's, innermost first."""
    found = []
    while traceback is not None:
        found.append(Frame(traceback.tb_frame, traceback.tb_lasti))
        traceback = traceback.tb_next
    return _without_ours(found[::-1])


def unfiltered_frames(error: BaseException) -> list[Frame]:
    """Libraries drop frames from a traceback, but each frame that is left still knows its caller."""
    listed = traceback_frames(error.__traceback__)
    known = {frame.frame for frame in listed}
    frames = []
    for frame in listed:
        frames.append(frame)
        caller: FrameType | None = frame.frame.f_back
        while caller is not None and caller not in known:
            known.add(caller)
            frames.append(Frame(caller, caller.f_lasti))
            caller = caller.f_back
    return _without_ours(frames)


def nearest_user_frame(frames: Iterable[Frame]) -> Frame | None:
    return next((frame for frame in frames if frame.is_users), None)


def inside_libraries(frames: Iterable[Frame]) -> list[Frame]:
    """Those that the user's innermost frame has called."""
    return list(takewhile(lambda frame: not frame.is_users, frames))


def user_stack(frames: list[Frame]) -> tuple[Span, ...]:
    return tuple(frame.span for frame in frames if frame.is_users)


def _without_ours(frames: list[Frame]) -> list[Frame]:
    return [frame for frame in frames if frame.package != "miscast"]
