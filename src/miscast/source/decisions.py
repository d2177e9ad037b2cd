"""Where a value, or what is computed from it, decides which code runs or how large something is."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass

from miscast.source import downstream
from miscast.source.downstream import Read
from miscast.source.files import Code
from miscast.source.index import Index
from miscast.source.syntax import callee_name

TAKING_SIZES = frozenset({
    "range", "zeros", "ones", "empty", "full", "arange", "rand", "randn", "randperm", "new_zeros", "new_ones",
    "new_empty", "new_full", "view", "reshape", "expand", "repeat", "narrow", "split", "topk",
})  # fmt: skip
MAKING_TENSORS = frozenset({"tensor", "as_tensor", "asarray", "from_numpy", "new_tensor"})
_SHOWING = frozenset({"print", "format", "str", "repr", "info", "debug", "warning", "log", "write", "add_scalar"})
_DESCRIBING = frozenset({
    *downstream.KIND, "stride", "ndimension", "nelement", "numel", "element_size", "is_complex", "is_floating_point",
    "is_contiguous", "is_tensor", "iscomplexobj", "hasattr",
})  # fmt: skip


@dataclass(frozen=True)
class Uses:
    tests: tuple[Code, ...]  # the conditions of branches, loops and assertions
    sizes: tuple[Code, ...]
    statements: frozenset[Code]  # all that do more with it than show it
    conversions: frozenset[Code]  # the calls that make a tensor of it


def uses_of(value: Code, index: Index, *, is_whole_number: bool) -> Uses:
    reads = [read for read in downstream.reads(value, index, _is_harmless) if not read.is_unknown]
    tests = _distinct(filter(None, (_test_around(read.value) for read in reads)))
    sizes = _distinct(read.value for read in reads if is_whole_number and _is_a_size(read))
    conversions = frozenset(read.by for read in reads if callee_name(read.by.node) in MAKING_TENSORS)
    return Uses(tests, sizes, frozenset(read.value.statement for read in reads), conversions)


def _is_harmless(read: Read) -> bool:
    """It shows the value, or asks for something that is the same for every value."""
    by = read.by.node
    name = by.attr if isinstance(by, ast.Attribute) else callee_name(by)
    return isinstance(by, ast.FormattedValue) or name in _SHOWING or name in _DESCRIBING


def test_at(jump: Code) -> Code:
    """Python places a conditional jump at the whole statement, or at a part of its condition."""
    test = getattr(jump.node, "test", None)
    return jump.at(test) if test else _test_around(jump) or jump


def _test_around(value: Code) -> Code | None:
    """The condition that the expression is, or is a part of by way of `and`, `or`, `not` or a comparison."""
    while value.parent is not None and isinstance(value.parent_node, ast.BoolOp | ast.UnaryOp | ast.Compare):
        value = value.parent
    around = value.parent_node
    is_test = getattr(around, "test", None) is value.node or value.node in getattr(around, "ifs", ())
    return value if is_test else None


def may_follow_from(test: Code, failed: Code, error: BaseException) -> bool:
    """Whether a statement may have failed because the test came out the other way."""
    branch = test.parent or test
    if isinstance(failed.node, ast.Assert | ast.Raise):
        return branch == failed or (branch.contains(failed) and branch.function == failed.function)
    inside = [each.node for each in branch.walk()]
    if isinstance(error, FileNotFoundError):
        return any(word in (callee_name(node) or "") for node in inside for word in ("save", "dump", "open"))
    if isinstance(error, NameError) or "NoneType" in str(error):
        stored = {ast.unparse(node) for node in inside if isinstance(getattr(node, "ctx", None), ast.Store)}
        named = (each.node for each in failed.walk() if isinstance(each.node, ast.Name | ast.Attribute))
        return any(ast.unparse(node) in stored for node in named)
    return False


def _is_a_size(read: Read) -> bool:
    call = read.by.node
    is_argument = isinstance(call, ast.Call) and read.value.node in call.args
    return isinstance(read.value.parent_node, ast.Slice) or (is_argument and callee_name(call) in TAKING_SIZES)


def _distinct(found: Iterable[Code]) -> tuple[Code, ...]:
    return tuple(dict.fromkeys(found))
