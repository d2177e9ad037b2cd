"""Follows a value backwards through the source. Arrays and lists carry no tag, so this is how they are traced."""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from miscast.model.operands import Field
from miscast.model.places import Span
from miscast.source import definitions, transforms
from miscast.source.definitions import ELEMENT, Binding, Path
from miscast.source.files import Code, FunctionNode, code_at, source_file
from miscast.source.syntax import (
    arguments,
    called_import,
    callee,
    callee_name,
    calls_of,
    dotted_name,
    given_to,
    imported_name,
    keyword,
    receiver,
    spelled,
)

MAX_HOPS = 400
_SIZE_ONLY = frozenset({"len", "range", "size", "shape", "dim", "numel", "ndim", "device", "dtype"})
_ARRAY_VIEWS = frozenset({"T", "mT", "data", "values", "real", "imag", "iloc", "loc", "grad"})


@dataclass(frozen=True)
class Hop:
    """An expression that the value came through. `path` leads from the expression to the value."""

    code: Code
    path: Path = ()
    towards_use: "Hop | None" = None
    binding: Binding | None = None  # the assignment that took this expression's value on towards the use
    call: "Hop | None" = None  # the call whose function this expression is in, if the trace went into one

    def route(self) -> list["Hop"]:
        """This hop, and every later one up to the use."""
        return [self, *(self.towards_use.route() if self.towards_use else [])]

    @property
    def is_value(self) -> bool:
        """Whether the expression is the value, or an array that it was cut from, and no collection around it."""
        collections = (ast.Tuple, ast.List, ast.Dict, ast.ListComp, ast.DictComp, ast.GeneratorExp, ast.Constant)
        return not self.path and not isinstance(self.code.node, collections)


class Tracer:
    def __init__(self, calls: Sequence[Span] = ()) -> None:
        """`calls` are calls known to have run. They tell which argument a parameter stands for."""
        self._calls = [code for code in map(code_at, calls) if code is not None]
        self._files = [source_file(path) for path in dict.fromkeys(span.file for span in calls)]

    def back_from(self, start: Code, path: Path = (), stop: Callable[[Hop], bool] = lambda _: False) -> Iterator[Hop]:
        """Every expression that may have fed `start`, depth first. Nothing behind a hop where `stop` holds."""
        pending, seen = [Hop(start, path)], set[tuple[Code, Path]]()
        while pending and len(seen) < MAX_HOPS:
            hop = pending.pop()
            if (hop.code, hop.path) not in seen:
                seen.add((hop.code, hop.path))
                yield hop
                if not stop(hop):
                    pending += reversed(list(self._sources(hop)))

    def _sources(self, hop: Hop) -> Iterator[Hop]:
        code, node, path = hop.code, hop.code.node, hop.path
        if code.file not in self._files:
            self._files.append(code.file)
        if isinstance(node, (ast.Name, ast.Attribute)):
            yield from self._from_variable(hop)
        elif isinstance(node, ast.Call):
            yield from self._from_call(hop)
        else:
            for inner, inner_path in _parts(node, path):
                yield Hop(code.at(inner), inner_path, hop, call=hop.call)

    def _from_variable(self, hop: Hop) -> Iterator[Hop]:
        code, node = hop.code, hop.code.node
        name = dotted_name(node)
        bound = definitions.binding_of(name, code) if name else None
        if isinstance(bound, Code):
            yield from self._from_parameter(hop, bound)
            return
        bindings = [bound] if bound else []
        if isinstance(node, ast.Attribute) and not bound and not imported_name(code):
            if node.attr in _ARRAY_VIEWS and dotted_name(node.value) != "self":
                yield Hop(code.at(node.value), hop.path, hop, call=hop.call)
                return
            bindings = self._attribute_bindings(code, node)
        for binding in bindings:
            yield Hop(binding.value, (*_path_of(binding, hop), *hop.path), hop, binding, hop.call)
        if name and hop.path:
            yield from self._from_appends(hop, name)

    def _attribute_bindings(self, code: Code, node: ast.Attribute) -> list[Binding]:
        owner = code.enclosing(ast.ClassDef)
        if owner is not None and dotted_name(node.value) == "self":
            return definitions.attribute_bindings(owner, node.attr)
        classes = [Code(file, each) for file in self._files for each in file.nodes(ast.ClassDef)]
        found = [bindings for each in classes if (bindings := definitions.attribute_bindings(each, node.attr))]
        return found[0] if len(found) == 1 else []

    def _from_appends(self, hop: Hop, name: str) -> Iterator[Hop]:
        around = hop.code.enclosing(ast.ClassDef) if name.startswith("self.") else hop.code.function
        for appended in given_to(around or hop.code.at(hop.code.file.tree), f"{name}.append"):
            yield Hop(appended, hop.path[1:], hop, call=hop.call)

    def _from_parameter(self, hop: Hop, parameter: Code) -> Iterator[Hop]:
        if hop.call is None and (passed := transforms.argument_for(parameter, self._calls)) is not None:
            yield Hop(passed, hop.path, hop)
            return
        yield from self._from_mapped_dataset(hop, parameter)
        function = parameter.function
        if function is None or function != parameter.enclosing(ast.Lambda, ast.FunctionDef, ast.AsyncFunctionDef):
            return
        if not isinstance(parameter.node, ast.arg) or parameter.node.arg == "self":
            return
        call = hop.call.code if hop.call else self._call_of(function)
        if call is None:
            return
        listed = definitions.parameters(function)
        position = listed.index(parameter) - (listed[0].text.startswith(("self", "cls", "ctx")))
        given = arguments(call)[: position + 1]
        argument = keyword(call, parameter.node.arg)
        if argument is None and len(given) > position and not any(isinstance(g.node, ast.Starred) for g in given):
            argument = given[position]
        if argument is not None:
            yield Hop(argument, hop.path, hop, call=hop.call.call if hop.call else None)

    def _from_mapped_dataset(self, hop: Hop, parameter: Code) -> Iterator[Hop]:
        function = parameter.enclosing(ast.Lambda, ast.FunctionDef)
        if function is None or not spelled(function.file, "tensorflow"):
            return
        listed = definitions.parameters(function)
        for call in function.file.walk():
            if _mapped_function(call) == function and (dataset := receiver(call)) is not None:
                position = (listed.index(parameter),) if len(listed) > 1 else ()
                yield Hop(dataset, (ELEMENT, *position, *hop.path), hop)

    def _call_of(self, function: Code) -> Code | None:
        assert isinstance(function.node, FunctionNode)
        owner = function.parent_node
        name = (
            owner.name if function.node.name == "__init__" and isinstance(owner, ast.ClassDef) else function.node.name
        )
        for inner, outer in zip(self._calls, self._calls[1:], strict=False):
            is_called_object = name in ("forward", "__call__", "call")
            called = callee_name(outer.node)
            if inner.function == function and isinstance(outer.node, ast.Call) and (is_called_object or called == name):
                return outer
        written = [code for file in self._files for code in calls_of(name, file)]
        return written[0] if written and not name.startswith("__") else None

    def _from_call(self, hop: Hop) -> Iterator[Hop]:
        code, path = hop.code, hop.path
        definition = definitions.definition_of(callee(code), self._files)
        if (mapped := _mapped_function(code)) is not None:
            yield from (Hop(value, path[1:], hop) for value in results_of(mapped))
        elif definition and path and isinstance(path[0], Field) and (field := transforms.field_of(code, path[0])):
            yield Hop(field, path[1:], hop, call=hop.call)
        elif definition is not None and isinstance(definition.node, ast.ClassDef):
            found = definitions.methods(definition)
            definition, path = (found.get("__getitem__") or found.get("__iter__") if path else None), path[1:]
            yield from (Hop(value, path, hop) for value, _ in _results(definition))
        elif definition is not None:
            yield from (Hop(value, path[yielded:], hop, call=hop) for value, yielded in _results(definition))
        else:
            yield from (Hop(inner, inner_path, hop, call=hop.call) for inner, inner_path in _passed_on(code, path))


def results_of(function: Code | None) -> list[Code]:
    """What a function or a lambda returns, the last first."""
    if function is not None and isinstance(function.node, ast.Lambda):
        return [function.at(function.node.body)]
    return [value for value, is_yielded in _results(function) if not is_yielded]


def part_of(code: Code, path: Path) -> Code | None:
    """The element that `path` leads to, within tuples, lists and dicts that are written out."""
    for key in path:
        parts = _parts(code.node, (key,)) if isinstance(code.node, (ast.Tuple, ast.List, ast.Dict)) else []
        if len(parts) != 1:
            return None
        code = code.at(parts[0][0])
    return code


def _mapped_function(call: Code) -> Code | None:
    """The function that `dataset.map(function)` applies."""
    if callee_name(call.node) != "map" or not (receiver(call) and arguments(call) and spelled(call.file, "tensorflow")):
        return None
    given = arguments(call)[0]
    return given if isinstance(given.node, ast.Lambda) else definitions.definition_of(given, [call.file])


def _path_of(binding: Binding, hop: Hop) -> Path:
    """Element 1 of `[f(x) for x in xs]` comes from element 1 of `xs`, and likewise for a dict's keys."""
    loop = binding.target.enclosing(ast.comprehension)
    whole = loop.parent if loop else None
    entered = next((later for later in hop.route() if later.code == whole), None)
    is_one_to_one = (
        loop is not None and not getattr(loop.node, "ifs", ()) and len(getattr(loop.parent_node, "generators", ())) == 1
    )
    return (entered.path[0], *binding.path[1:]) if entered and entered.path and is_one_to_one else binding.path


def _results(function: Code | None) -> list[tuple[Code, bool]]:
    """What a function returns or yields, the last first, and whether it is yielded."""
    return [
        (code.at(code.node.value), isinstance(code.node, ast.Yield))
        for code in reversed(list(definitions.walk_scope(function) if function else ()))
        if isinstance(code.node, (ast.Return, ast.Yield)) and code.node.value is not None
    ]


def _passed_on(call: Code, path: Path) -> list[tuple[Code, Path]]:
    """The inputs that a library's function or method builds its result from."""
    name, given, target = callee_name(call.node), arguments(call), receiver(call)
    position = path[1] if len(path) > 1 and isinstance(path[1], int) else None
    if name in _SIZE_ONLY:
        return []
    if name in ("zip", "TensorDataset") and position is not None:
        return [(argument, (ELEMENT, *path[2:])) for argument in given[position : position + 1]]
    if name == "from_tensor_slices" and path:
        return [(argument, path[1:]) for argument in given[:1]]
    if name == "enumerate":
        return [(argument, (ELEMENT, *path[2:])) for argument in given[:1] if position == 1]
    if name == "items" and target is not None:
        return [(target, (path[0], *path[2:]))] if position == 1 else []
    if name == "train_test_split" and path and isinstance(path[0], int):
        return [(argument, path[1:]) for argument in given[path[0] // 2 : path[0] // 2 + 1]]
    if name == "dict" and path and isinstance(path[0], str) and (value := keyword(call, path[0])):
        return [(value, path[1:])]
    if name in ("next", "stack", "cat", "concat", "concatenate", "vstack", "hstack", "pad_sequence"):
        return [(argument, (ELEMENT, *path)) for argument in given[:1]]
    if target is not None:
        return [(target, path)]
    dataset = keyword(call, "dataset")
    inputs = given if called_import(call).endswith((".where", ".maximum", ".minimum")) else given[:1]
    return [(argument, path) for argument in ([dataset] if dataset else inputs)]


def _parts(node: ast.AST, path: Path) -> list[tuple[ast.AST, Path]]:
    """The sub-expressions that the value at `path` comes from."""
    key, rest = (path[0], path[1:]) if path else (ELEMENT, ())
    if isinstance(node, ast.Subscript):
        index = node.slice
        if isinstance(index, ast.Constant) and isinstance(index.value, (str, int)):
            return [(node.value, (index.value, *path))]
        return [(node.value, path if isinstance(index, ast.Slice) and path else (ELEMENT, *path))]
    if isinstance(node, (ast.Tuple, ast.List)):
        elements = node.elts[key : key + 1] if isinstance(key, int) else node.elts
        return [(element, rest) for element in elements]
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return [
            (value, rest) for name, value in pairs if not isinstance(name, ast.Constant) or key in (name.value, ELEMENT)
        ]
    if isinstance(node, (ast.ListComp, ast.GeneratorExp)):
        return [(node.elt, rest)]
    if isinstance(node, ast.DictComp):
        return [(node.value, rest)]
    if isinstance(node, (ast.BinOp, ast.Compare, ast.UnaryOp, ast.Starred, ast.Await)):
        return [(operand, path) for operand in ast.iter_child_nodes(node) if isinstance(operand, ast.expr)]
    if isinstance(node, ast.IfExp):
        return [(node.body, path), (node.orelse, path)]
    if isinstance(node, ast.NamedExpr):
        return [(node.value, path)]
    return []
