"""Whether a value goes on into a loss, so that detaching it would stop some parameter's training."""

import ast
from collections.abc import Iterator, Sequence

from miscast.source import definitions
from miscast.source.files import Code, FunctionNode
from miscast.source.syntax import callee_name, dotted_name

_COLLECTING = ("append", "extend", "insert", "update")
_CALLED_BY_A_LIBRARY = ("forward", "__call__", "training_step", "compute_loss", "closure")


def may_reach_a_loss(value: Code, callers: Sequence[Code], depth: int = 5) -> bool:
    """Follows the names that are computed from an expression or a parameter, whatever the order of the statements."""
    scope = value.function or value.at(value.file.tree)
    codes = list(definitions.walk_scope(scope))
    names = {value.node.arg} if isinstance(value.node, ast.arg) else set()

    def follow(code: Code) -> bool:
        return depth == 0 or may_reach_a_loss(code, callers, depth - 1)

    def depends(node: ast.AST | None) -> bool:
        return node is not None and any(each is value.node or dotted_name(each) in names for each in ast.walk(node))

    while more := {name for code in codes for name in _given(code.node) if depends(_source(code.node))} - names:
        names |= more
    if any(callee_name(code.node) in ("backward", "grad") and depends(code.node) for code in codes):
        return True
    if any(follow(parameter) for code in codes for given, parameter in _handed_on(code) if depends(given)):
        return True
    if not isinstance(scope.node, FunctionNode):
        return False
    if any(map(follow, _read_by_other_methods(scope, {name for name in names if name.startswith("self.")}))):
        return True
    is_returned = any(isinstance(code.node, ast.Return) and depends(code.node.value) for code in codes)
    if not is_returned or isinstance(value.node, ast.arg):  # the caller takes a result to depend on the arguments
        return False
    calls = [code for code in (*value.file.walk(), *callers) if callee_name(code.node) == scope.node.name]
    return scope.node.name in _CALLED_BY_A_LIBRARY or not calls or any(map(follow, calls))


def _handed_on(call: Code) -> Iterator[tuple[ast.AST, Code]]:
    """The arguments of a call to one of the user's functions, each with its parameter."""
    if not isinstance(call.node, ast.Call):
        return
    function = definitions.definition_of(call.at(call.node.func), [call.file])
    if function is not None and isinstance(function.node, FunctionNode):
        listed = dict(zip(definitions.parameter_names(function), definitions.parameters(function), strict=True))
        listed.pop("self", None)
        yield from zip(call.node.args, listed.values(), strict=False)
        yield from ((given.value, listed[given.arg]) for given in call.node.keywords if given.arg in listed)


def _read_by_other_methods(method: Code, attributes: set[str]) -> Iterator[Code]:
    others = (code for code in (method.parent or method).walk() if attributes and code.function != method)
    reads = (code for code in others if isinstance(code.node, ast.Attribute) and isinstance(code.node.ctx, ast.Load))
    return (code for code in reads if dotted_name(code.node) in attributes)


def _source(node: ast.AST) -> ast.AST | None:
    return node if isinstance(node, ast.Call) else getattr(node, "iter", None) or getattr(node, "value", None)


def _given(node: ast.AST) -> list[str]:
    """The variables that the statement or call gives a value, or adds one to."""
    targets: list[ast.AST] = []
    if isinstance(node, ast.Assign):
        targets = list(node.targets)
    elif isinstance(node, ast.AugAssign | ast.AnnAssign | ast.NamedExpr | ast.For):
        targets = [node.target]
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _COLLECTING:
        targets = [node.func.value]
    parts = (part for target in targets for part in getattr(target, "elts", [target]))
    return [name for part in parts if (name := dotted_name(part.value if isinstance(part, ast.Subscript) else part))]
