"""Calls that reach a function indirectly, such as `jit(grad(loss))(x)` or `scan(step, start, xs)`."""

import ast
from collections.abc import Sequence

from miscast.source import definitions
from miscast.source.files import Code
from miscast.source.syntax import arguments, callee, callee_name, keyword

_KEEP_THE_SIGNATURE = frozenset(
    {"jit", "grad", "value_and_grad", "vmap", "pmap", "jacfwd", "jacrev", "hessian", "checkpoint", "remat"}
)
# For each: the positions of the functions, and which argument each of their parameters starts from.
_CONTROL_FLOW: dict[str, tuple[range, dict[int, int]]] = {
    "scan": (range(1), {0: 1, 1: 2}),
    "while_loop": (range(2), {0: 2}),
    "fori_loop": (range(2, 3), {1: 3}),
    "cond": (range(1, 3), {at: at + 3 for at in range(8)}),
}


def argument_for(parameter: Code, calls: Sequence[Code]) -> Code | None:
    """What one of the calls gives to a parameter, if it runs the parameter's function through a transformation."""
    function = parameter.enclosing(ast.Lambda, ast.FunctionDef)
    listed = definitions.parameters(function) if function else []
    if function is None or parameter not in listed:
        return None
    return next(filter(None, (_argument(call, function, listed.index(parameter)) for call in calls)), None)


def _argument(call: Code, function: Code, position: int) -> Code | None:
    if not isinstance(call.node, ast.Call) or callee_name(call.node) == getattr(function.node, "name", ""):
        return None
    given = arguments(call)
    if any(isinstance(argument.node, ast.Starred) for argument in given):
        return None
    if (name := callee_name(call.node)) in _CONTROL_FLOW:
        functions, starts = _CONTROL_FLOW[name or ""]
        is_run = any(_stands_for(given[at], function) for at in functions if at < len(given))
        position = starts.get(position, len(given))
    else:
        is_run = _stands_for(callee(call), function)
    return given[position] if is_run and position < len(given) else None


def field_of(call: Code, name: str) -> Code | None:
    """The argument for a field, in a call of `dict` or of a named tuple or dataclass of the user's."""
    if (given := keyword(call, name)) is not None or not isinstance(call.node, ast.Call):
        return given
    owner = definitions.definition_of(callee(call), [call.file])
    body = owner.node.body if owner is not None and isinstance(owner.node, ast.ClassDef) else []
    fields = [ast.unparse(statement.target) for statement in body if isinstance(statement, ast.AnnAssign)]
    return dict(zip(fields, arguments(call), strict=False)).get(name)


def _stands_for(code: Code, function: Code, depth: int = 6) -> bool:
    if code == function or not depth:
        return code == function
    if callee_name(code.node) in _KEEP_THE_SIGNATURE:
        return any(_stands_for(inner, function, depth - 1) for inner in arguments(code)[:1])
    if not isinstance(code.node, ast.Name):
        return False
    bound = definitions.binding_of(code.text, code)
    is_alias = isinstance(bound, definitions.Binding) and _stands_for(bound.value, function, depth - 1)
    return is_alias or code.text == getattr(function.node, "name", None)
