"""Everything that an expression may get its value from, on the paths that a run took and on those that it did not."""

import ast
from collections.abc import Callable, Iterator

from miscast.source import downstream
from miscast.source.definitions import ELEMENT, Binding, Path
from miscast.source.files import Code
from miscast.source.flow import Hop, Tracer
from miscast.source.index import Index
from miscast.source.syntax import arguments, called_import, callee_name, dotted_name, receiver

_OF_PLAIN_VALUES = ("numpy", "math", "random", "pandas", "scipy", "sklearn", "statistics", "json")
_GIVING_PLAIN_VALUES = ("float", "int", "len", "range", "slice", "getattr")
_METHODS_GIVING_PLAIN_VALUES = ("item", "tolist", "numpy", "to_numpy", "astype", "get", "parse_args")
_PASSING_ON = ("zip", "enumerate", "iter", "next", "items", "values", "list", "tuple", "sorted", "sum")
_METHODS_OF_ARRAYS_TOO = ("reshape", "ravel", "flatten", "squeeze", "transpose", "sum", "mean", "max", "argmax")
_ONLY_OF_TENSORS = ("numpy", "detach", "cpu", "cuda", "to", "float", "long", "dim", "numel", "unsqueeze", "permute")
_WRITTEN_OUT = (ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.ListComp, ast.DictComp)
_MAX_DEPTH = 4


class Sources(Tracer):
    """A tracer that goes through every assignment and every caller, and not only the likeliest."""

    def __init__(self, index: Index) -> None:
        super().__init__()
        self._files, self._index = list(index.files), index

    def _from_variable(self, hop: Hop) -> Iterator[Hop]:
        code, stores = hop.code, self._index.stores_for(hop.code)
        for store in stores:
            if isinstance(store.node, ast.arg):
                yield from (Hop(given, hop.path, hop) for given in self._index.arguments_for(store))
            elif (binding := _binding_at(store)) is not None:
                yield Hop(binding.value, (*binding.path, *hop.path), hop, binding)
        if isinstance(code.node, ast.Attribute) and not stores:
            yield Hop(code.at(code.node.value), hop.path, hop)
        if (name := dotted_name(code.node)) and hop.path:
            yield from self._from_appends(hop, name)


def sharing_with(value: Code, index: Index) -> list[Code]:
    """What was assigned to the variables whose memory the expression may have."""

    def copies(hop: Hop) -> bool:
        is_call = isinstance(hop.code.node, ast.Call) and not index.functions_run_by(hop.code)
        return isinstance(hop.code.node, ast.BinOp) or (is_call and not downstream.may_share(hop.code))

    return [hop.code for hop in Sources(index).back_from(value, stop=copies) if hop.binding]


def may_be_no_tensor(use: Code, index: Index) -> bool:
    """Whether the program could bring a number, an array or None here, and get away with it."""
    name = dotted_name(use.node)
    nodes = [each.node for each in (use.function or use.statement).walk()]
    demands = (each for each in nodes if isinstance(each, ast.Attribute) and each.attr in _ONLY_OF_TENSORS)
    if getattr(use.parent_node, "attr", None) in _ONLY_OF_TENSORS or (
        name and any(dotted_name(each.value) == name and not _is_in_a_branch(use.at(each)) for each in demands)
    ):
        return False
    tests = (each for each in nodes if isinstance(each, ast.Compare) and isinstance(each.ops[0], ast.Is | ast.IsNot))
    is_optional = isinstance(use.parent_node, ast.Call | ast.keyword)
    minds_none = is_optional and not any(ast.dump(each.left) == ast.dump(use.node) for each in tests)
    return _may_be_plain(use, index, lambda code: minds_none or code.text != "None")


def _may_be_plain(value: Code, index: Index, counts: Callable[[Code], bool], depth: int = 0) -> bool:
    def decides(hop: Hop) -> bool:
        code = hop.code
        if isinstance(code.node, ast.Call):
            is_passed_on = callee_name(code.node) in (*_PASSING_ON, *_METHODS_OF_ARRAYS_TOO) and not called_import(code)
            return not is_passed_on and not index.functions_run_by(code)
        return isinstance(code.node, ast.BinOp | ast.Compare) or (isinstance(code.node, _WRITTEN_OUT) and not hop.path)

    def is_plain(code: Code) -> bool:
        if isinstance(code.node, ast.BinOp | ast.Compare):
            sides = (code.at(each) for each in ast.iter_child_nodes(code.node) if isinstance(each, ast.expr))
            return depth < _MAX_DEPTH and all(_may_be_plain(side, index, counts, depth + 1) for side in sides)
        if isinstance(code.node, ast.Call):
            names = _METHODS_GIVING_PLAIN_VALUES if receiver(code) else _GIVING_PLAIN_VALUES
            return callee_name(code.node) in names or called_import(code).partition(".")[0] in _OF_PLAIN_VALUES
        return counts(code)

    return any(is_plain(hop.code) for hop in Sources(index).back_from(value, stop=decides) if decides(hop))


def _is_in_a_branch(code: Code) -> bool:
    return isinstance(getattr(code.enclosing(ast.If, ast.IfExp, ast.FunctionDef), "node", None), ast.If | ast.IfExp)


def _binding_at(store: Code) -> Binding | None:
    if isinstance(store.node, ast.Call):
        return next((Binding(store, value) for value in arguments(store)[1:2]), None)
    target, path = store, Path()
    while isinstance(around := target.parent_node, ast.Tuple | ast.List) and target.parent is not None:
        target, path = target.parent, ([store.at(each) for each in around.elts].index(target), *path)
    if isinstance(around, ast.For | ast.comprehension):
        return Binding(store, store.at(around.iter), (ELEMENT, *path))
    value = getattr(around, "value", None) if isinstance(around, ast.Assign | ast.AnnAssign | ast.NamedExpr) else None
    return None if value is None else Binding(store, store.at(value), path)
