"""Finds the variables of a failing line that still wait for an earlier loop to give them a value."""

import ast
from collections.abc import Iterator

from miscast.source.files import Code
from miscast.source.frames import UNKNOWN, Frame
from miscast.source.loops import loops_around

_FILLING = frozenset({"add", "append", "extend", "update"})


def unfilled(frame: Frame, *, is_unbound: bool) -> Iterator[tuple[str, Code]]:
    """Each name, with a loop that would have filled it. Inside a loop, more rounds would come too late."""
    if (failed := frame.code) is None:
        return
    for use in (each for each in failed.walk() if isinstance(each.node, ast.Name)):
        value = frame.look_up(use.node)
        if is_unbound if value is UNKNOWN else _is_empty(value):
            for filling in filter(_fills, _earlier_mentions(use)):
                yield from ((use.text, loop) for loop in loops_around(filling) if _may_skip(loop, filling, use))


def _is_empty(value: object) -> bool:
    return value is None or (type(value) in (list, dict, set, int, float) and not value)


def _earlier_mentions(use: Code) -> Iterator[Code]:
    names = (each for each in use.scope.walk() if isinstance(each.node, ast.Name) and each.text == use.text)
    return (each for each in names if each.scope == use.scope and each.span.line < use.span.line)


def _fills(name: Code) -> bool:
    parent = name.parent_node
    if isinstance(parent, ast.Attribute):
        return parent.attr in _FILLING
    target = parent if isinstance(parent, ast.Subscript) and parent.value is name.node else name.node
    return isinstance(getattr(target, "ctx", None), ast.Store)


def _may_skip(loop: Code, filling: Code, use: Code) -> bool:
    condition = filling.enclosing(ast.If)
    return condition is not None and loop.contains(condition) and not loop.contains(use)
