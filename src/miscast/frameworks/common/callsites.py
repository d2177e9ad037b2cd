"""Finds the expression, in the user's line, that each operand of a call came through."""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from miscast.model.operands import Operand
from miscast.source.files import Code
from miscast.source.frames import UNKNOWN, Frame, stored_items
from miscast.source.syntax import arguments, callee_name, receiver, short_text

Pair = tuple[Code, Any]
Keys = tuple[str | int, ...]

_SAME, _RELATED, _OWNED = range(3)


@dataclass(frozen=True)
class Vocabulary:
    """What a framework's values are."""

    is_tensor: Callable[[Any], bool]
    is_layer: Callable[[Any], bool] = lambda value: False
    history_of: Callable[[Any], object] = lambda tensor: None  # one object for tensors that are related, if known
    layer_path: Callable[[Any, Any], str | None] = lambda layer, tensor: None  # of the sub-layer that owns a tensor
    plumbing: tuple[str, ...] = ()  # modules whose frames only pass a call on


@dataclass(frozen=True)
class Callsite:
    """The user's expression that was running, with the values of its parts where they can be known."""

    pairs: list[Pair]
    is_direct: bool
    vocabulary: Vocabulary

    def locate(self, operand: Operand, value: Any, earlier: Sequence[Operand] = ()) -> Operand:
        taken = {each.span for each in earlier}
        matches = [
            (closeness, closeness != _OWNED and code.span in taken, len(path), order, code, path)
            for order, (code, held) in enumerate(self.pairs)
            for closeness, path in self._ways_to(value, held, ())
        ]
        if not matches:
            return operand
        closeness, *_, code, path = min(matches, key=lambda match: match[:4])
        if closeness != _OWNED:
            return replace(operand, span=code.span, path=path, is_span_exact=closeness == _SAME and not path)
        text = short_text(code)
        steps = "".join(f"[{key}]" if str(key).isdigit() else f".{key}" for key in path)
        return replace(operand, span=code.span, name=text and text + steps)

    def _ways_to(self, wanted: Any, held: Any, path: Keys) -> Iterator[tuple[int, Keys]]:
        known = self.vocabulary
        if held is wanted:
            yield _SAME, path
        elif known.is_tensor(held):
            history = known.history_of(wanted) if known.is_tensor(wanted) else None
            if history is not None and history is known.history_of(held):
                yield _RELATED, path
        elif known.is_layer(held):
            if (inner := known.layer_path(held, wanted)) is not None:
                yield _OWNED, (*path, *filter(None, inner.split(".")))
        elif len(path) < 3:
            for key, item in stored_items(held).items():
                if isinstance(key, (str, int)):
                    yield from self._ways_to(wanted, item, (*path, key))


def callsite_of(
    frames: list[Frame], operation: str, args: Sequence[Any], kwargs: Mapping[str, Any], known: Vocabulary
) -> Callsite:
    depth = next((index for index, frame in enumerate(frames) if frame.is_users), None)
    if depth is None or (code := frames[depth].code) is None:
        return Callsite([], False, known)
    between = [frame for frame in frames[:depth] if frame.module not in known.plumbing]
    called = (callee_name(code.node) or "") if isinstance(code.node, ast.Call) else None
    is_named = called is None or (called.strip("_") == operation.strip("_") and operation != "__array__")
    is_direct = is_named and all(frame.function == operation for frame in between)
    pairs = [(part, frames[depth].look_up(part.node)) for part in _parts(code)]
    if between and called is not None:
        positional, named = frames[depth - 1].arguments()
        pairs += _match_arguments(code, positional, named, next(iter(named), "") in ("self", "cls"), known)
    elif between:
        entered = frames[depth - 1]
        pairs += _match_operator(code, entered.function, entered.arguments()[0], frames[depth], known)
    elif called is None:
        pairs += _match_operator(code, operation, args, frames[depth], known)
    elif is_named or (operation == "__array__" and bool(pairs) and pairs[0][1] is UNKNOWN):
        pairs += _match_arguments(code, list(args), kwargs, receiver(code) is not None and is_named, known)
    unpacked = [inner for part, value in pairs if value is not UNKNOWN for inner in _unpacked(part, value, known)]
    return Callsite(unpacked, is_direct, known)


def _parts(code: Code) -> Iterator[Code]:
    node = code.node
    if isinstance(node, ast.Call):
        children: list[ast.AST] = [*node.args, *(given.value for given in node.keywords), node.func]
        children += [node.func.value] if isinstance(node.func, ast.Attribute) else []
    elif isinstance(node, (ast.Name, ast.Attribute)):
        children = [node, *ast.iter_child_nodes(node)]
    else:
        children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Subscript) and isinstance(code.parent_node, (ast.Assign, ast.AugAssign)):
        children.append(code.parent_node.value)
    for child in children:
        if isinstance(child, ast.expr):
            yield code.at(child.value if isinstance(child, ast.Starred) else child)
            if isinstance(child, (ast.List, ast.Tuple)):
                yield from map(code.at, child.elts)


def _match_arguments(
    call: Code, positional: list[Any], named: Mapping[str, Any], is_bound: bool, known: Vocabulary
) -> Iterator[Pair]:
    if not isinstance(call.node, ast.Call):
        return
    if is_bound and positional:
        owner, *positional = positional
        target = receiver(call)
        yield (call.at(call.node.func) if known.is_layer(owner) or target is None else target), owner
    for position, (argument, value) in enumerate(zip(arguments(call), positional, strict=False)):
        if isinstance(argument.node, ast.Starred):
            yield argument.at(argument.node.value), positional[position:]
            break
        yield argument, value
    for given in call.node.keywords:
        yield call.at(given.value), named if given.arg is None else named.get(given.arg, UNKNOWN)


def _match_operator(code: Code, operation: str, args: Sequence[Any], frame: Frame, known: Vocabulary) -> Iterator[Pair]:
    node, statement = code.node, code.parent_node
    sides: list[ast.expr] = []
    if isinstance(node, ast.BinOp):
        left = frame.look_up(node.left)
        is_reflected = operation.startswith("__r") or (left is not UNKNOWN and not known.is_tensor(left))
        sides = [node.right, node.left] if is_reflected else [node.left, node.right]
    elif isinstance(node, ast.Compare) and len(node.comparators) == 1:
        sides = [node.left, node.comparators[0]]
        sides = sides[::-1] if isinstance(node.left, ast.Constant) else sides
    elif isinstance(node, ast.AugAssign):
        sides = [node.target, node.value]
    elif isinstance(node, ast.UnaryOp):
        sides = [node.operand]
    elif isinstance(node, ast.Attribute):
        sides = [node.value]
    elif isinstance(node, ast.Subscript):
        sides = [node.value, node.slice, *([statement.value] if isinstance(statement, ast.Assign) else [])]
    if operation != "__array__":
        yield from zip(map(code.at, sides), args, strict=False)


def _unpacked(code: Code, value: Any, known: Vocabulary) -> Iterator[Pair]:
    """A literal list's elements are better names than the list."""
    node = code.node
    if isinstance(node, (ast.List, ast.Tuple)) and isinstance(value, (list, tuple)) and len(value) == len(node.elts):
        for element, item in zip(node.elts, value, strict=True):
            yield from _unpacked(code.at(element), item, known)
    elif isinstance(node, (ast.List, ast.ListComp)) and known.is_tensor(value):
        yield code, [value]  # NumPy walked a list that we never saw
    else:
        yield code, value
