"""Which assignments a name may get its value from, and which functions a call may run, on any path through a program.

`definitions` gives the one answer that is likeliest. These are all that are possible, so they err towards too many.
"""

import ast
import os
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cache

from miscast.source import definitions
from miscast.source.files import Code, FunctionNode, SourceFile
from miscast.source.syntax import arguments, callee_name, dotted_name, imported_name

CALLED_AS_AN_OBJECT = ("forward", "__call__", "call")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_SCOPES = (*_FUNCTIONS, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.Module)


class Index:
    def __init__(self, files: Iterable[SourceFile], entered: Mapping[Code, Code] | None = None) -> None:
        """`entered` has the functions that calls were seen to run, which the source cannot tell for a model."""
        self.files = list(files)
        self._entered = entered or {}
        self._stores: dict[str, list[Code]] = defaultdict(list)
        self._reads: dict[str, list[Code]] = defaultdict(list)
        self._definitions: dict[str, list[Code]] = defaultdict(list)
        self.stores_for, self._variables = cache(self._stores_for), cache(self._by_home)
        self._modules = {part for file in self.files for part in file.path.removesuffix(".py").split(os.sep)[-2:]}
        for code in self.walk():
            if isinstance(code.node, FunctionNode | ast.ClassDef):
                self._definitions[code.node.name].append(code)
            elif name := _name_of(code):
                (self._stores if _is_store(code) else self._reads)[name].append(code)

    def walk(self) -> Iterator[Code]:
        return (code for file in self.files for code in file.walk())

    def _stores_for(self, read: Code) -> list[Code]:
        """Targets of assignments and loops, parameters, and calls of `register_buffer`."""
        stores = self._stores[_name_of(read) or ""]
        if imported_name(read):
            is_ours = not self.is_from_a_library(read)
            return [each for each in stores if is_ours and _is_global(each) and each.file != read.file]
        if isinstance(read.node, ast.Attribute):
            return [each for each in stores if _is_attribute(each) and _may_be_one_object(each, read)]
        variables = self._variables(_name_of(read) or "")
        return _reaching(variables.get(_home_of(read, variables), []), read)

    def reads_of(self, store: Code) -> list[Code]:
        reads = self._reads[_name_of(store) or ""]
        if not _is_attribute(store) and not _is_global(store):
            reads = [read for read in reads if read.file is store.file]
        return [read for read in reads if store in self.stores_for(read)]

    def functions_run_by(self, call: Code) -> list[Code]:
        """For a class, its constructor."""
        if call in self._entered:
            return [self._entered[call]]
        if not isinstance(call.node, ast.Call) or self.is_from_a_library(call.at(call.node.func)):
            return []
        name = callee_name(call.node) or ""
        if name == "__init__":
            bases = getattr(getattr(call.enclosing(ast.ClassDef), "node", None), "bases", ())
            found = [each for base in bases for each in self._definitions[_name_of(call.at(base)) or ""]]
        else:
            found = self._definitions[name]
        runs = (
            definitions.methods(each).get("__init__") if isinstance(each.node, ast.ClassDef) else each for each in found
        )
        return list(filter(None, runs))

    def mentions_of(self, definition: Code) -> list[Code]:
        """The expressions that name the function or class, whether they call it or hand it on."""
        owner, name = definition.parent, getattr(definition.node, "name", "")
        if name == "__init__" and owner is not None:
            heirs = (each for each in self._reads[name] if definition in self.functions_run_by(each.parent or each))
            return [*self.mentions_of(owner), *heirs]
        named = [each for each in self._reads[name] if not self.is_from_a_library(each)]
        seen = [
            call.at(call.node.func)
            for call, run in self._entered.items()
            if run == definition
            if isinstance(call.node, ast.Call)
        ]
        return [*named, *seen]

    def arguments_for(self, parameter: Code) -> Iterator[Code]:
        function = parameter.enclosing(ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
        assert function is not None
        around = (each.parent for each in self.mentions_of(function))
        calls = [each for each in around if each is not None and isinstance(each.node, ast.Call)]
        is_left_out = not calls
        for call in calls:
            given = [*arguments(call), *map(call.at, getattr(call.node, "keywords", ()))]
            given = [each for each in given if parameter in parameters_given(each, call, function)]
            is_left_out |= not given
            yield from (each.at(each.node.value) if isinstance(each.node, ast.keyword) else each for each in given)
        if (default := definitions.default_of(parameter)) is not None and is_left_out:
            yield default

    def is_from_a_library(self, reference: Code) -> bool:
        full = imported_name(reference)
        return full is not None and not full.startswith(".") and self._modules.isdisjoint(full.split(".")[:-1])

    def _by_home(self, name: str) -> dict[Code, list[Code]]:
        """The stores of each variable of that name, by the scope whose variable it is."""
        stores = [each for each in self._stores[name] if not _is_attribute(each)]
        owners, found = set(map(_scope_of, stores)), defaultdict(list)
        for store in stores:
            found[_home_of(store, owners)].append(store)
        return found


def parameters_given(given: Code, call: Code, function: Code) -> list[Code]:
    """The parameters that an argument may go to. One that is unpacked, or that follows one, may go to any."""
    listed = [each for each in definitions.parameters(function) if _name_of(each) not in ("self", "cls", "ctx")]
    signature = getattr(function.node, "args", None)
    rest = [function.at(each) for each in (signature.vararg, signature.kwarg) if each] if signature else []
    if isinstance(given.node, ast.keyword):
        named = [each for each in listed if _name_of(each) == given.node.arg]
        return named or (rest if given.node.arg else [*listed, *rest])
    earlier = arguments(call)[: arguments(call).index(given) + 1]
    if any(isinstance(each.node, ast.Starred) for each in earlier):
        return [*listed, *rest]
    return listed[len(earlier) - 1 : len(earlier)] or rest


def are_kin(owner: Code | None, other: Code | None) -> bool:
    """Whether the two are one class, or one inherits from the other."""

    def names(code: Code | None) -> list[str]:
        node = code.node if code else None
        if not isinstance(node, ast.ClassDef):
            return [""]
        return [node.name, *(getattr(base, "attr", None) or getattr(base, "id", "") for base in node.bases)]

    return names(owner)[0] in names(other) or names(other)[0] in names(owner)


def _name_of(code: Code) -> str | None:
    node = code.node
    if isinstance(node, ast.Call) and callee_name(node) == "register_buffer" and node.args:
        return str(getattr(node.args[0], "value", ""))
    if isinstance(node, ast.Name):
        return node.id
    return node.attr if isinstance(node, ast.Attribute) else node.arg if isinstance(node, ast.arg) else None


def _is_store(code: Code) -> bool:
    """`x += 1` reads `x`, and for a tensor leaves it the one that it was."""
    is_updated = isinstance(parent := code.parent_node, ast.AugAssign) and parent.target is code.node
    return isinstance(getattr(code.node, "ctx", ast.Store()), ast.Store) and not is_updated


def _is_attribute(store: Code) -> bool:
    is_of_a_class = isinstance(store.node, ast.Name) and isinstance(store.statement.parent_node, ast.ClassDef)
    return isinstance(store.node, ast.Attribute | ast.Call) or is_of_a_class


def _is_global(store: Code) -> bool:
    return not _is_attribute(store) and isinstance(_scope_of(store).node, ast.Module)


def _may_be_one_object(store: Code, read: Code) -> bool:
    holders = (getattr(getattr(each.node, "func", each.node), "value", each.node) for each in (store, read))
    are_own = all(dotted_name(holder) == "self" for holder in holders)
    return not are_own or are_kin(store.enclosing(ast.ClassDef), read.enclosing(ast.ClassDef))


def _home_of(variable: Code, owners: Container[Code]) -> Code:
    name, scope = _name_of(variable) or "", _scope_of(variable)
    while not isinstance(scope.node, ast.Module) and (scope not in owners or _declares_outer(scope, name)):
        scope = _scope_of(scope)
    return scope


def _scope_of(code: Code) -> Code:
    """What a comprehension first loops over, and a function's defaults, belong to the scope around it."""
    scope = code.enclosing(*_SCOPES) or code
    outer = [each.iter for each in getattr(scope.node, "generators", ())[:1]]
    if isinstance(scope.node, _FUNCTIONS):
        outer += [*scope.node.args.defaults, *filter(None, scope.node.args.kw_defaults)]
    return _scope_of(scope) if any(scope.at(each).contains(code) for each in outer) else scope


def _declares_outer(scope: Code, name: str) -> bool:
    block = scope.node.body if isinstance(scope.node, FunctionNode) else ()
    return any(isinstance(each, ast.Global | ast.Nonlocal) and name in each.names for each in block)


def _reaching(stores: list[Code], read: Code) -> list[Code]:
    """Leaves out those that a later one always replaces before the read."""
    function = read.enclosing(*_FUNCTIONS)
    own = [each for each in stores if each.enclosing(*_FUNCTIONS) == function and not each.enclosing(ast.comprehension)]
    at = read.span.start
    last = max((each for each in own if _done_at(each) <= at and _always_runs(each, read)), key=_done_at, default=None)
    loops = [each for each in read.ancestors() if isinstance(each.node, ast.For | ast.While)]
    loops = [each for each in loops if last is None or not each.contains(last)]

    def may_reach(store: Code) -> bool:
        if _done_at(store) <= at:
            return last is None or _done_at(store) >= _done_at(last)
        return any(loop.contains(store) for loop in loops)

    return [each for each in stores if each not in own or may_reach(each)]


def _done_at(store: Code) -> tuple[int, int]:
    node = store.statement.node
    whole = store.at(node.iter) if isinstance(node, ast.For) else store
    span = store.statement.span if isinstance(node, ast.Assign | ast.AnnAssign) else whole.span
    is_early = isinstance(store.node, ast.arg) or isinstance(store.parent_node, ast.NamedExpr)
    return store.span.start if is_early else span.end


def _always_runs(store: Code, read: Code) -> bool:
    statement = store.statement
    if isinstance(statement.node, ast.For):
        return statement.contains(read)
    is_placeholder = isinstance(statement.node, ast.AnnAssign) and statement.node.value is None
    if is_placeholder or isinstance(store.parent_node, ast.NamedExpr):
        return False
    while isinstance(statement.parent_node, ast.With) and statement.parent is not None:
        statement = statement.parent
    around = {each.node for each in read.ancestors()}
    blocks = (getattr(statement.parent_node, name, ()) for name in ("body", "orelse", "finalbody"))
    return any(statement.node in block and not around.isdisjoint(block) for block in blocks)
