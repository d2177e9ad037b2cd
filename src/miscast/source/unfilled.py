"""Finds the variables that made a line fail, since they still wait for an earlier loop to give them a value."""

import ast
import re
from collections.abc import Iterator

from miscast.source.files import Code
from miscast.source.frames import UNKNOWN, Frame
from miscast.source.loops import loops_around

_FILLING = frozenset({"add", "append", "extend", "update"})
_OF_NOTHING = r"empty|at least one|zero-size|not enough values|no objects|\b0 sample|\(0,\)|size 0\b"


def unfilled(frame: Frame, error: BaseException) -> Iterator[tuple[str, Code]]:
    """Each name, with a loop that would have filled it. Inside a loop, more rounds would come too late."""
    if (failed := frame.code) is None:
        return
    for use in (each for each in failed.walk() if isinstance(each.node, ast.Name)):
        if _is_the_cause(use, frame.look_up(use.node), failed, error):
            for filling in filter(_fills, _earlier_mentions(use)):
                yield from ((use.text, loop) for loop in loops_around(filling) if _may_skip(loop, filling, use))


def _is_the_cause(use: Code, value: object, failed: Code, error: BaseException) -> bool:
    """Whether the error is the one that this lack of a value brings about."""
    if value is UNKNOWN:
        return isinstance(error, NameError) and f"'{use.text}'" in str(error)
    if value is None:
        return "NoneType" in str(error) or (isinstance(error, AssertionError) and _is_asserted(use))
    if type(value) not in (list, dict, set, int, float) or value:
        return False
    if isinstance(error, ZeroDivisionError):
        return isinstance(failed.node, ast.BinOp | ast.AugAssign) and _divisor(failed).contains(use)
    if isinstance(error, AssertionError):
        return _is_asserted(use)
    if isinstance(value, int | float):
        return False
    if isinstance(failed.node, ast.Subscript):
        return isinstance(error, LookupError) and failed.node.value is use.node
    return bool(re.search(_OF_NOTHING, str(error), re.IGNORECASE))


def _divisor(quotient: Code) -> Code:
    node = quotient.node
    return quotient.at(node.right if isinstance(node, ast.BinOp) else node.value)  # type: ignore[attr-defined]


def _is_asserted(use: Code) -> bool:
    check = use.statement.node
    return isinstance(check, ast.Assert) and use.at(check.test).contains(use)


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
    """A condition on nothing that the loop changes, such as an option, would skip it in a whole pass too."""
    conditions = (each.node for each in filling.ancestors() if loop.contains(each))
    tested = [node for each in conditions if isinstance(each, ast.If) for node in ast.walk(each.test)]
    changed = {each.text for each in loop.walk() if isinstance(getattr(each.node, "ctx", None), ast.Store)}
    return any(isinstance(node, ast.Call) or ast.unparse(node) in changed for node in tested) and not loop.contains(use)
