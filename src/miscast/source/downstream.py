"""Follows a value forwards, to all the code that could tell if it were of another dtype or on another device."""

import ast
import builtins
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from miscast.source.definitions import ELEMENT, Key, Path
from miscast.source.files import Code
from miscast.source.index import CALLED_AS_AN_OBJECT, Index, parameters_given
from miscast.source.syntax import arguments, called_import, callee_name, keyword, receiver

REARRANGING = frozenset({
    "view", "reshape", "squeeze", "unsqueeze", "flatten", "ravel", "t", "transpose", "permute", "expand",
    "expand_as", "repeat", "tile", "contiguous", "clone", "detach", "copy", "to", "cuda", "cpu", "pin_memory",
    "stack", "cat", "concatenate", "pad_sequence", "triu", "tril", "array", "asarray", "from_numpy", "tensor",
    "as_tensor", "Variable", "DataLoader", "TensorDataset", "Subset", "random_split", "train_test_split",
    "enumerate", "zip", "iter", "next", "list", "tuple", "tqdm", "to_numpy", "device_put", "expand_dims",
    "swapaxes", "from_tensor_slices", "batch", "shuffle", "prefetch", "take", "convert_to_tensor", "Parameter",
})  # fmt: skip
_COPYING = frozenset(
    {"clone", "copy", "repeat", "tile", "stack", "cat", "concatenate", "array", "tensor", "triu", "tril"}
)
SIZES = ("shape", "size", "ndim", "dim", "numel")
KIND = ("dtype", "device", "is_cuda", "is_cpu")
_KEEPING_THE_LAYOUT = ("DataLoader", "Subset", "iter", "list", "tuple", "tqdm", "to", "batch", "shuffle", "prefetch")
_COLLECTING = ("append", "appendleft", "extend", "insert", "update", "setdefault", "put")
_LOOKING_UP = ("items", "values", "get", "pop", "popleft")
_HANDING_OUT_SAMPLES = ("__getitem__", "__iter__", "__next__")
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp)
_WRITING_METHODS = ("fill", "partition")
_WRITING_FUNCTIONS = ("copyto", "fill_diagonal", "put", "putmask", "place", "put_along_axis", "shuffle")
_MAX_PATH = 6
_MAX_CALLERS = 4
_MAX_PLACES = 500

Place = tuple[Code, Path]  # an expression, and the keys that lead from it to the value. With none, any part may be it


@dataclass(frozen=True)
class Read:
    value: Code
    by: Code  # a call, an operator or a statement
    only_rearranges: bool = False
    is_unknown: bool = False  # it stands for all those that were too far away to follow

    @property
    def writes(self) -> bool:
        node, name = self.by.node, callee_name(self.by.node) or ""
        is_in_place = name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
        is_in_place |= name in (_WRITING_FUNCTIONS if called_import(self.by) else _WRITING_METHODS)
        is_subject = self.value in (receiver(self.by), *arguments(self.by)[: receiver(self.by) is None])
        is_stored_into = isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load)
        is_updated = isinstance(node, ast.AugAssign) and node.target is self.value.node
        is_written = is_updated or (is_stored_into and self.value.parent == self.by) or (is_in_place and is_subject)
        return is_written or self.is_unknown or self.value == keyword(self.by, "out")

    def precedes(self, other: Code) -> bool:
        """As far as the order of one function's lines tells."""
        return self.value.function == other.function and self.value.span < other.span


def reads(value: Code, index: Index, ends: Callable[[Read], bool], *, through_layers: bool = False) -> list[Read]:
    """Of the value and of what is computed from it. A read that `ends` holds for is left out, with all behind it.

    A layer's output has the layer's device and dtype, whatever it was given, so it is followed only `through_layers`.
    """
    found: dict[Read, None] = {}
    pending: list[Place] = [(value, ())]
    seen = set(pending)
    while pending:
        if len(seen) > _MAX_PLACES:
            return [*found, Read(value, value, is_unknown=True)]
        steps = list(_Step(index, through_layers, *pending.pop(0)).outcomes())
        met = [each for each in steps if isinstance(each, Read)]
        if not any(map(ends, met)):
            found.update(dict.fromkeys(met))
            places = [(each[0], each[1][:_MAX_PATH]) for each in steps if not isinstance(each, Read)]
            pending += [each for each in dict.fromkeys(places) if each not in seen]
            seen.update(places)
    return list(found)


def reads_of_memory(value: Code, index: Index) -> list[Read]:
    """Of the value and of its views, and not of what is computed or copied from it."""
    last = []

    def leaves_the_memory(read: Read) -> bool:
        is_call = isinstance(read.by.node, ast.Call) and not index.functions_run_by(read.by)
        if is_leaving := not may_share(read.by) if is_call else not read.only_rearranges:
            last.append(read)
        return is_leaving

    return [*reads(value, index, leaves_the_memory), *last]


def leaves_its_device(read: Read) -> bool:
    """Whether the result is the same wherever the value was."""
    name, given = callee_name(read.by.node), " ".join(each.text for each in arguments(read.by))
    if receiver(read.by) == read.value:
        only_casts = len(arguments(read.by)) == 1 and (
            "dtype" in given or given.startswith("torch.") != ("device" in given)
        )
        return name in ("cpu", "cuda", "item", "tolist") or (
            name == "to" and not only_casts and not keyword(read.by, "dtype")
        )
    return name in ("print", "float", "int", "bool", "format") or isinstance(read.by.node, ast.FormattedValue)


def gathers_samples(read: Read) -> bool:
    """Whether the value goes into a dataset or is read by one, which may be in a worker that cannot use a GPU."""
    function = getattr(read.value.function and read.value.function.node, "name", "")
    is_handed_over = (callee_name(read.by.node) or "").endswith(("Dataset", "DataLoader", "Sampler"))
    return is_handed_over or function in _HANDING_OUT_SAMPLES or "collate" in function


def may_share(call: Code) -> bool:
    """Whether the result may have the memory of what it is made from."""
    return callee_name(call.node) in (REARRANGING | {"numpy"}) - _COPYING


@dataclass(frozen=True)
class _Step:
    """What the syntax around one expression does with it."""

    index: Index
    through_layers: bool
    code: Code
    path: Path

    def outcomes(self) -> Iterator[Read | Place]:
        code, path, outer = self.code, self.path, self.code.parent
        is_target = isinstance(getattr(code.node, "ctx", None), ast.Store) and not isinstance(
            code.parent_node, ast.AugAssign
        )
        if is_target or isinstance(code.node, ast.arg) or callee_name(code.node) == "register_buffer":
            yield from self._into(code, path)
        elif outer is None or isinstance(node := outer.node, ast.Expr):
            return
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                yield from self._into(code.at(target), path)
            yield from [(outer, path)] if isinstance(node, ast.NamedExpr) else ()
        elif isinstance(node, ast.For | ast.comprehension) and node.iter is code.node:
            yield from self._into(code.at(node.target), path[1:])
        elif isinstance(node, ast.Return | ast.Yield | ast.YieldFrom | ast.Lambda):
            yield from self._out_of_the_function(outer, (ELEMENT, *path) if isinstance(node, ast.Yield) else path)
        elif (key := _key_within(node, code.node)) is not None:
            yield outer, (key, *path)
        elif isinstance(node, ast.Subscript) and node.value is code.node:
            yield from self._indexed(outer, node)
        elif isinstance(node, ast.Attribute):
            yield from self._asked_for(outer, node.attr)
        elif isinstance(node, ast.Call | ast.keyword):
            yield from self._given_to(outer.parent or outer if isinstance(node, ast.keyword) else outer)
        elif isinstance(node, ast.BoolOp) or (isinstance(node, ast.IfExp) and node.test is not code.node):
            yield outer, path
        elif isinstance(node, ast.Starred):
            yield outer, ()
        elif not (isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot)):
            yield Read(code, outer if isinstance(node, ast.expr | ast.stmt) else code.statement)
            if isinstance(node, ast.AugAssign):
                yield from self._into_what_holds(code.at(node.target), ())
            elif isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare):
                yield outer, ()

    def _into(self, target: Code, path: Path) -> Iterator[Read | Place]:
        node = target.node
        if isinstance(node, ast.Tuple | ast.List):
            is_exact = not any(isinstance(each, ast.Starred) for each in node.elts)
            for at, each in enumerate(node.elts):
                if not is_exact or _may_pick(at, path):
                    yield from self._into(
                        target.at(getattr(each, "value", each) if isinstance(each, ast.Starred) else each),
                        path[1:] if is_exact else (),
                    )
        elif isinstance(node, ast.Subscript):
            key = _constant(node.slice)
            if not isinstance(key, str):
                yield Read(self.code, target)  # it may be copied into a tensor
            yield from self._into_what_holds(target.at(node.value), (key, *path) if isinstance(key, str) else ())
        else:
            yield from ((read, path) for read in self.index.reads_of(target))

    def _into_what_holds(self, collection: Code, path: Path, depth: int = 0) -> Iterator[Read | Place]:
        while isinstance(collection.node, ast.Subscript):
            collection, path = collection.at(collection.node.value), ()
        for store in self.index.stores_for(collection):
            yield from self._into(store, path)
            is_the_callers = isinstance(store.node, ast.arg) and depth < _MAX_CALLERS
            for given in self.index.arguments_for(store) if is_the_callers else ():
                yield from self._into_what_holds(given, path, depth + 1)

    def _out_of_the_function(self, leaving: Code, path: Path) -> Iterator[Read | Place]:
        function = leaving if isinstance(leaving.node, ast.Lambda) else leaving.function or leaving
        name = getattr(function.node, "name", "")
        if name in _HANDING_OUT_SAMPLES and function.parent is not None:
            function, path = function.parent, path if name == "__iter__" else (ELEMENT, *path)
        mentions = self.index.mentions_of(function) if name else [function]
        if not mentions or name in CALLED_AS_AN_OBJECT or not name:
            yield Read(self.code, leaving)  # to callers that the source does not show
        for mention in mentions:
            call = mention.enclosing(ast.Call, ast.stmt)
            if call is None or not isinstance(call.node, ast.Call) or getattr(function.node, "decorator_list", None):
                yield mention, path  # a property, or a function under another name
            if call is not None and isinstance(call.node, ast.Call):
                yield call, path if call.node.func is mention.node else (ELEMENT, *path)

    def _indexed(self, outer: Code, node: ast.Subscript) -> Iterator[Read | Place]:
        if not isinstance(node.ctx, ast.Load):
            yield from [] if self.path else [Read(self.code, outer)]
        elif _may_pick(_constant(node.slice), self.path):
            yield Read(self.code, outer, only_rearranges=True)
            yield outer, () if isinstance(node.slice, ast.Slice) else self.path[1:]

    def _asked_for(self, attribute: Code, name: str) -> Iterator[Read | Place]:
        call = attribute.parent
        if name in SIZES:
            return
        if not isinstance(getattr(attribute.node, "ctx", None), ast.Load):
            yield from [Read(self.code, attribute)] if name == "data" else []
        elif call is None or receiver(call) != self.code:
            if name in KIND:
                yield Read(self.code, attribute)  # what is made like it follows it
            yield attribute, ()
        elif name not in _COLLECTING and name != "keys":
            yield Read(self.code, call, only_rearranges=name in REARRANGING or name in _LOOKING_UP)
            yield call, self.path if name in _KEEPING_THE_LAYOUT else ()

    def _given_to(self, call: Code) -> Iterator[Read | Place]:
        assert isinstance(call.node, ast.Call)
        name, code, path = callee_name(call.node) or "", self.code, self.path
        if call.node.func is code.node:
            yield Read(code, call)
        elif functions := self.index.functions_run_by(call):
            given = code.parent if code.parent and isinstance(code.parent_node, ast.keyword) else code
            is_whole = not isinstance(code.node, ast.Starred) and getattr(given.node, "arg", name) is not None
            yield Read(code, call, only_rearranges=True)
            for parameter in (each for function in functions for each in parameters_given(given, call, function)):
                yield parameter, path if is_whole else ()
        elif name in _COLLECTING and (collection := receiver(call)) is not None:
            yield from self._into_what_holds(collection, (ELEMENT, *path) if name.startswith("append") else ())
        elif name == "register_buffer":
            yield call, ()
        elif name not in ("len", "isinstance"):
            yield Read(code, call, only_rearranges=name in REARRANGING)
            is_function = self.index.is_from_a_library(call.at(call.node.func)) or name in vars(builtins)
            if self.through_layers or is_function or name in REARRANGING or name[:1].isupper():
                yield call, _path_in_result(name, arguments(call).index(code) if code in arguments(call) else 0, path)


def _path_in_result(function: str, position: int, path: Path) -> Path:
    if function in ("zip", "TensorDataset", "enumerate"):
        return (ELEMENT, 1 if function == "enumerate" else position, *path[1:])
    if function in ("from_tensor_slices", "random_split"):
        return (ELEMENT, *path)
    return path[1:] if function == "next" else path if function in _KEEPING_THE_LAYOUT else ()


def _key_within(collection: ast.AST, part: ast.AST) -> Key | None:
    if isinstance(collection, ast.Tuple | ast.List):
        is_exact = isinstance(collection, ast.Tuple) and not any(
            isinstance(each, ast.Starred) for each in collection.elts
        )
        return collection.elts.index(part) if is_exact and isinstance(part, ast.expr) else ELEMENT
    if isinstance(collection, ast.Dict):
        pairs = zip(collection.keys, collection.values, strict=True)
        return next((_constant(key) for key, value in pairs if value is part), ELEMENT)
    return ELEMENT if isinstance(collection, _COMPREHENSIONS) else None


def _constant(node: ast.AST | None) -> Key:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, int | str) else ELEMENT


def _may_pick(key: Key, path: Path) -> bool:
    return not path or ELEMENT in (key, path[0]) or key == path[0]
