"""Finds the loops that would have given a value to a name that has none."""

import ast
from collections.abc import Iterator

from miscast.source.files import Code
from miscast.source.loops import loops_around


def loops_that_bind(use: Code) -> Iterator[Code]:
    """Those that assign to the name, and end before its use. Inside a loop, more rounds would come too late."""
    if not isinstance(use.node, ast.Name):
        return
    for each in use.scope.walk():
        is_assigned = isinstance(each.node, ast.Name) and isinstance(each.node.ctx, ast.Store)
        if is_assigned and each.text == use.text and each.scope == use.scope and each.span.line < use.span.line:
            yield from (loop for loop in loops_around(each) if not loop.contains(use))
