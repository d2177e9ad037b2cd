"""Whether a value goes on into a loss, so that detaching it would stop some parameter's training."""

import ast
from collections.abc import Iterator, Sequence

from miscast.source import definitions
from miscast.source.files import Code, FunctionNode
from miscast.source.index import parameters_given
from miscast.source.syntax import callee_name, dotted_name, root_name

_COLLECTING = ("append", "extend", "insert", "update")
_OUTER = (ast.Global, ast.Nonlocal)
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
    stored = {
        name for code in codes if _given(code.node) and depends(_source(code.node)) for name in _filled(code, scope)
    }
    stored -= {getattr(value.node, "arg", None) or root_name(value.node)}  # the container that is being followed
    if any(follow(read) for name in stored for read in _read_outside(scope, name, callers)):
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
        for given in (*call.node.args, *call.node.keywords):
            yield from ((given, parameter) for parameter in parameters_given(call.at(given), call, function))


def _read_by_other_methods(method: Code, attributes: set[str]) -> Iterator[Code]:
    others = (code for code in (method.parent or method).walk() if attributes and code.function != method)
    reads = (code for code in others if isinstance(code.node, ast.Attribute) and isinstance(code.node.ctx, ast.Load))
    return (code for code in reads if dotted_name(code.node) in attributes)


def _filled(statement: Code, function: Code) -> list[str]:
    """The variables whose new contents outlast the call: those changed in place, and those declared to be outer."""
    outer = {name for code in function.walk() if isinstance(code.node, _OUTER) for name in code.node.names}
    is_in_place = isinstance(statement.node, ast.AugAssign | ast.Call)
    stores = (each for each in ast.walk(statement.node) if isinstance(each, ast.Name))
    rebound = set() if is_in_place else {each.id for each in stores if isinstance(each.ctx, ast.Store)} - outer
    own = {name for name in _given(statement.node) if name not in outer and _is_own(name, function)}
    return [name.partition(".")[0] for name in _given(statement.node) if name not in rebound | own]


def _is_own(name: str, function: Code) -> bool:
    root = name.partition(".")[0]
    is_local = root not in definitions.parameter_names(function) and bool(definitions.bindings_in(function, root))
    return is_local or root == "self"  # its attributes are followed one by one


def _read_outside(function: Code, name: str, callers: Sequence[Code]) -> Iterator[Code]:
    """Where other code reads a container that the function was handed, or that is not its own."""
    homes = {name: function}
    if name in definitions.parameter_names(function):
        called = getattr(function.node, "name", None)
        calls = [code for code in (*function.file.walk(), *callers) if callee_name(code.node) == called]
        handed = (
            (call.at(node.value if isinstance(node, ast.keyword) else node), each.node)
            for call in calls
            for node, each in _handed_on(call)
        )
        given = (code for code, parameter in handed if getattr(parameter, "arg", None) == name)
        homes = {dotted_name(code.node) or root_name(code.node) or "": code for code in given}
    for held, home in homes.items():
        reads = (code for code in home.file.walk() if isinstance(getattr(code.node, "ctx", None), ast.Load))
        yield from (code for code in reads if dotted_name(code.node) == held and code.function != function)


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
    return [name for part in parts if (name := dotted_name(_container(part)))]


def _container(node: ast.AST) -> ast.AST:
    return _container(node.value) if isinstance(node, ast.Subscript) else node
