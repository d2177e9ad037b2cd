"""Where a name, an attribute or a function was defined, as far as the source alone can tell."""

import ast
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from miscast.source.cells import CELLS
from miscast.source.files import Code, FunctionNode, SourceFile, source_file
from miscast.source.syntax import dotted_name, imported_name


class _Element:
    def __repr__(self) -> str:
        return "ELEMENT"


ELEMENT = _Element()
"""A key that stands for any element, or any slice, of a collection."""

Key = str | int | _Element
Path = tuple[Key, ...]

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True)
class Binding:
    """`target` was given the part of `value` that `path` leads to."""

    target: Code
    value: Code
    path: Path = ()


def binding_of(name: str, use: Code) -> Binding | Code | None:
    """The last assignment to a variable or dotted name before `use`, or the parameter that it is."""
    for outer in use.ancestors():
        if isinstance(outer.node, _COMPREHENSIONS):
            for loop in outer.node.generators:
                if not outer.at(loop.iter).contains(use):
                    for bound, binding in _unpack(outer.at(loop.target), outer.at(loop.iter), (ELEMENT,)):
                        if bound == name:
                            return binding
        elif isinstance(outer.node, (*_SCOPES, ast.Module)) and not isinstance(outer.node, ast.ClassDef):
            found = bindings_in(outer, name)
            earlier = [binding for binding in found if _is_done_before(binding, use)]
            if earlier:
                return earlier[-1]
            if not isinstance(outer.node, ast.Module):
                for parameter in parameters(outer):
                    if isinstance(parameter.node, ast.arg) and parameter.node.arg == name:
                        return parameter
            if found and use.enclosing(*_SCOPES, ast.Module) != outer:
                return found[-1]  # a function runs after the code around it
    return None


def bindings_in(scope: Code, name: str) -> list[Binding]:
    """Every assignment to the name in the scope itself, in source order."""
    return list(_bindings_by_name(scope).get(name, ()))


@lru_cache(maxsize=256)
def _bindings_by_name(scope: Code) -> dict[str, list[Binding]]:
    found: dict[str, list[Binding]] = {}
    for name, binding in sorted(_named_bindings(scope), key=lambda named: named[1].target.span):
        found.setdefault(name, []).append(binding)
    return found


def _named_bindings(scope: Code) -> Iterator[tuple[str, Binding]]:
    for code in walk_scope(scope):
        node = code.node
        if isinstance(node, ast.Assign):
            for target in node.targets:
                yield from _unpack(code.at(target), code.at(node.value), ())
        elif isinstance(node, (ast.AnnAssign, ast.NamedExpr)) and node.value is not None:
            yield from _unpack(code.at(node.target), code.at(node.value), ())
        elif isinstance(node, (ast.For, ast.AsyncFor)):
            yield from _unpack(code.at(node.target), code.at(node.iter), (ELEMENT,))
        elif isinstance(node, ast.Call) and (name := _buffer_name(node)):
            yield name, Binding(code.at(node.args[0]), code.at(node.args[1]))


def are_alternatives(first: Code, second: Code) -> bool:
    """Whether the two lie on different sides of one `if`."""
    for outer in first.ancestors():
        if isinstance(outer.node, ast.If):
            sides = [
                {code for code in (first, second) if any(outer.at(statement).contains(code) for statement in side)}
                for side in (outer.node.body, outer.node.orelse)
            ]
            if all(sides):
                return True
    return False


def walk_scope(scope: Code) -> Iterator[Code]:
    """The nodes of a function or module, without those of the functions and classes inside it."""
    for child in ast.iter_child_nodes(scope.node):
        yield scope.at(child)
        if not isinstance(child, _SCOPES):
            yield from walk_scope(scope.at(child))


def parameters(function: Code) -> list[Code]:
    assert isinstance(function.node, FunctionNode | ast.Lambda)
    signature = function.node.args
    return [function.at(each) for each in (*signature.posonlyargs, *signature.args, *signature.kwonlyargs)]


def default_of(parameter: Code) -> Code | None:
    signature = parameter.parent_node
    assert isinstance(signature, ast.arguments)
    positional = zip(reversed([*signature.posonlyargs, *signature.args]), reversed(signature.defaults), strict=False)
    pairs = (*positional, *zip(signature.kwonlyargs, signature.kw_defaults, strict=True))
    return next((parameter.at(default) for each, default in pairs if each is parameter.node and default), None)


def parameter_names(function: Code) -> list[str]:
    return [each.node.arg for each in parameters(function) if isinstance(each.node, ast.arg)]


def methods(owner: Code) -> dict[str, Code]:
    assert isinstance(owner.node, ast.ClassDef)
    return {node.name: owner.at(node) for node in owner.node.body if isinstance(node, FunctionNode)}


def attribute_bindings(owner: Code, attribute: str) -> list[Binding]:
    """Every `self.attribute = ...` of a class that is more than a placeholder, those of `__init__` first."""
    ordered = sorted(methods(owner).items(), key=lambda named: named[0] != "__init__")
    found = [binding for _, method in ordered for binding in bindings_in(method, f"self.{attribute}")]
    return [binding for binding in found if not isinstance(binding.value.node, ast.Constant)]


def class_named(file: SourceFile, qualified_name: str) -> Code | None:
    name = qualified_name.rpartition(".")[2]
    return next((code for code in _definitions(file, name) if isinstance(code.node, ast.ClassDef)), None)


def definition_of(reference: Code, files: list[SourceFile]) -> Code | None:
    """The user's function or class that an expression names, when only one fits."""
    node = reference.node
    imported = imported_name(reference)
    if imported is not None:
        *modules, name = imported.lstrip(".").split(".")
        levels_up = [os.pardir] * (len(imported) - len(imported.lstrip(".")) - 1)
        neighbour = os.path.normpath(os.path.join(os.path.dirname(reference.file.path), *levels_up, *modules)) + ".py"
        ending = os.path.join("", *modules) + ".py"
        homes = [file for file in files if file.path.endswith(os.sep + ending)] or [source_file(neighbour)]
        return _only([code for file in homes for code in _definitions(file, name) if not code.scope_name])
    if isinstance(node, ast.Name):
        plain = [code for code in _definitions(reference.file, node.id) if not _is_method(code)]
        return _only(plain)
    if isinstance(node, ast.Attribute):
        owner = reference.enclosing(ast.ClassDef)
        if owner is not None and dotted_name(node.value) == "self" and node.attr in methods(owner):
            return methods(owner)[node.attr]
        return _only([code for file in files for code in _definitions(file, node.attr) if _is_method(code)])
    return None


def _buffer_name(call: ast.Call) -> str | None:
    is_registration = dotted_name(call.func) == "self.register_buffer" and len(call.args) > 1
    return f"self.{getattr(call.args[0], 'value', None)}" if is_registration else None


def _definitions(file: SourceFile, name: str) -> list[Code]:
    defined = file.nodes(ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    found = [Code(file, node) for node in defined if getattr(node, "name", None) == name]
    # A notebook's source holds only cells that have run, so the last definition there has replaced the others.
    replaced = [code for code in found if code.parent_node is file.tree][:-1] if file.path in CELLS else []
    return [code for code in found if code not in replaced]


def _is_method(code: Code) -> bool:
    return isinstance(code.parent_node, ast.ClassDef)


def _only(found: list[Code]) -> Code | None:
    return found[0] if len(found) == 1 else None


def _is_done_before(binding: Binding, use: Code) -> bool:
    return binding.value.span.end <= use.span.start


def _unpack(target: Code, value: Code, path: Path) -> Iterator[tuple[str, Binding]]:
    if isinstance(target.node, (ast.Tuple, ast.List)):
        for index, element in enumerate(target.node.elts):
            yield from _unpack(target.at(element), value, (*path, index))
    elif name := dotted_name(target.node):
        yield name, Binding(target, value, path)
