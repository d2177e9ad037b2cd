"""Finds code that needs a value to stay whole numbers, whether or not the run got there."""

import ast
from collections.abc import Sequence

from miscast.rules.edits import readers
from miscast.source.files import Code
from miscast.source.flow import Hop
from miscast.source.syntax import callee_name, receiver

_BITWISE = (ast.BitAnd, ast.BitOr, ast.BitXor, ast.LShift, ast.RShift, ast.Invert)
_TAKING_INTEGERS = frozenset({
    "bincount", "one_hot", "embedding", "cross_entropy", "nll_loss", "range", "int", "long",
})  # fmt: skip
_TAKING_INDICES = ("gather", "scatter", "scatter_", "index_select", "repeat_interleave")
_KEEPING = frozenset({
    "to", "cpu", "cuda", "numpy", "item", "tolist", "detach", "clone", "view", "reshape", "flatten", "squeeze",
    "unsqueeze",
})  # fmt: skip
_MAX_DEPTH = 3


def are_beside(route: Sequence[Hop]) -> bool:
    """Whether a cast at the start of the route would also reach such code."""
    on_the_way = {hop.code for hop in route}
    others = [read for hop in route if hop.binding for read in readers.reads_of(hop.binding.target)]
    for helper in {hop.code.function for hop in route if hop.call and hop.call.code in on_the_way}:
        name = getattr(helper and helper.node, "name", "")
        others += [code for code in helper.file.walk() if callee_name(code.node) == name] if helper else []
    return any(_needs_integers(code, on_the_way, 0) for code in others)


def _needs_integers(value: Code, on_the_way: set[Code], depth: int) -> bool:
    """Follows the value outwards, for as long as it is only rearranged."""
    outer = value.parent
    if outer is None or value in on_the_way:
        return False
    node = outer.node
    if isinstance(node, ast.Subscript):
        return node.value is not value.node or _needs_integers(outer, on_the_way, depth)
    if isinstance(node, ast.Tuple):
        return isinstance(outer.parent_node, ast.Subscript) and outer.parent_node.slice is node
    if isinstance(node, ast.Attribute):
        is_kept = node.attr in _KEEPING and outer.parent is not None and receiver(outer.parent) == value
        return node.attr in _TAKING_INTEGERS or bool(
            is_kept and outer.parent and _needs_integers(outer.parent, on_the_way, depth)
        )
    if isinstance(getattr(node, "op", None), _BITWISE) or callee_name(node) in (*_TAKING_INTEGERS, *_TAKING_INDICES):
        return True
    if isinstance(node, ast.For | ast.comprehension) and isinstance(node.target, ast.Name):
        loop = outer.parent if isinstance(node, ast.comprehension) and outer.parent else outer
        items = (code for code in loop.walk() if getattr(code.node, "id", None) == node.target.id)
        others = (code for code in items if code.node is not node.target)
        return depth < _MAX_DEPTH and any(_needs_integers(item, on_the_way, depth + 1) for item in others)
    given = [outer.at(each) for each in node.targets] if isinstance(node, ast.Assign) else []
    reads = (read for each in given or readers.parameters_given(value, outer) for read in readers.reads_of(each))
    return depth < _MAX_DEPTH and any(_needs_integers(read, on_the_way, depth + 1) for read in reads)
