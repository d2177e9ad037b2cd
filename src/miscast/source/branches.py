"""The expressions that give a branch its result, or a loop variable its values."""

import ast

from miscast.source import definitions
from miscast.source.files import Code
from miscast.source.flow import part_of, results_of
from miscast.source.syntax import argument

_RETURNED = "retval_"  # AutoGraph's name for a function's result


def of_statement(branching: Code, name: str) -> list[Code | None]:
    """What each side of an `if` assigns to the name, or returns."""
    node = branching.node
    if isinstance(node, ast.IfExp):
        return [branching.at(node.body), branching.at(node.orelse)]
    if not isinstance(node, ast.If):
        return []
    sides = [[branching.at(statement) for statement in block] for block in (node.body, node.orelse)]
    if name == _RETURNED:
        returned = results_of(branching.function)
        inside = [next((each for each in returned if any(s.contains(each) for s in side)), None) for side in sides]
        later = next((each for each in reversed(returned) if each.span.line > branching.span.end_line), None)
        return [each or later for each in inside]
    assigned = [binding.value for binding in reversed(definitions.bindings_in(branching, name)) if not binding.path]
    before = _value_before(branching, name)
    return [next((each for each in assigned if any(s.contains(each) for s in side)), before) for side in sides]


def of_call(call: Code, position: int | None) -> list[Code | None]:
    """What the two functions of a `cond` return."""
    functions = [argument(call, "true_fn", 1), argument(call, "false_fn", 2)]
    return [_result(function, position) for function in functions]


def of_loop(inside: Code, name: str) -> list[Code | None]:
    """The variable's value before the loop, and the last that the loop gives it."""
    loop = inside.statement
    assigned = [binding.value for binding in definitions.bindings_in(loop, name) if not binding.path]
    updated = [
        code.at(code.node.value)
        for code in loop.walk()
        if isinstance(code.node, ast.AugAssign) and code.at(code.node.target).text == name
    ]
    return [_value_before(loop, name), max([*assigned, *updated], key=lambda code: code.span, default=None)]


def of_loop_call(call: Code, position: int) -> list[Code | None]:
    """The same, for one of the variables of a `while_loop`."""
    initial = argument(call, "loop_vars", 2)
    return [initial and part_of(initial, (position,)), _result(argument(call, "body", 1), position)]


def _value_before(statement: Code, name: str) -> Code | None:
    bound = definitions.binding_of(name, statement)
    return bound.value if isinstance(bound, definitions.Binding) and not bound.path else None


def _result(reference: Code | None, position: int | None) -> Code | None:
    if reference is None:
        return None
    returned = results_of(definitions.definition_of(reference, [reference.file]) or reference)
    if len(returned) != 1:
        return None
    return returned[0] if position is None else part_of(returned[0], (position,))
