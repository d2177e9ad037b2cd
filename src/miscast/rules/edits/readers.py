"""Finds the code that reads a variable, whether or not the run got there."""

import ast
from collections.abc import Iterator

from miscast.source import definitions
from miscast.source.files import Code, FunctionNode
from miscast.source.syntax import dotted_name


def reads_of(target: Code) -> Iterator[Code]:
    """Of what an assignment's target, or a function's parameter, is given."""
    is_parameter = isinstance(target.node, ast.arg)
    name, function = getattr(target.node, "arg", None) or dotted_name(target.node), target.function
    scope = (
        function if function and (is_parameter or isinstance(target.node, ast.Name)) else target.at(target.file.tree)
    )
    for code in scope.walk() if name else ():
        if not isinstance(getattr(code.node, "ctx", None), ast.Load):
            continue
        if isinstance(target.node, ast.Attribute):
            if getattr(code.node, "attr", None) == target.node.attr:
                yield code
        elif name and dotted_name(code.node) == name:
            bound = definitions.binding_of(name, code)
            if (bound.target if isinstance(bound, definitions.Binding) else bound) == target:
                yield code


def handed_on(call: Code) -> Iterator[tuple[ast.AST, Code]]:
    """The arguments of a call to one of the user's functions, each with its parameter."""
    if not isinstance(call.node, ast.Call):
        return
    function = definitions.definition_of(call.at(call.node.func), [call.file])
    if function is not None and isinstance(function.node, FunctionNode):
        listed = dict(zip(definitions.parameter_names(function), definitions.parameters(function), strict=True))
        listed.pop("self", None)
        yield from zip(call.node.args, listed.values(), strict=False)
        yield from ((given.value, listed[given.arg]) for given in call.node.keywords if given.arg in listed)


def parameters_given(value: Code, call: Code) -> list[Code]:
    return [parameter for given, parameter in handed_on(call) if call.at(given).contains(value)]
