"""Names a value by the user's expression that handed it to JAX."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import dropwhile
from math import prod
from typing import Any

import jax

from miscast.frameworks.common.callsites import Callsite, Pair, Vocabulary, callsite_of
from miscast.frameworks.jax import facts
from miscast.frameworks.jax.stacks import is_jax
from miscast.model.operands import Operand
from miscast.source import transforms
from miscast.source.files import Code, code_at
from miscast.source.frames import Frame
from miscast.source.syntax import arguments, callee_name, keyword, receiver

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.USub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.Invert: "invert",
    ast.LShift: "<<",
    ast.RShift: ">>",
}


def _has_fields(value: Any) -> bool:
    """A named tuple, a dataclass or any other node that the program registered as a pytree."""
    is_plain = value is None or isinstance(value, (dict, list)) or type(value) is tuple
    return not is_plain and not jax.tree_util.all_leaves([value])


def _field_path(tree: Any, wanted: Any) -> str | None:
    paths = (facts.keys_of(path) for path, leaf in jax.tree.leaves_with_path(tree) if leaf is wanted)
    return next((".".join(map(str, path)) for path in paths), None)


_VOCABULARY = Vocabulary(
    is_tensor=facts.is_array,
    is_layer=_has_fields,
    history_of=facts.beneath,
    layer_path=_field_path,
)


def callsite(outside: list[Frame], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Callsite:
    """`outside` are the frames from the one that gave these arguments to JAX."""
    found = callsite_of(outside, "", args if outside[:1] and outside[0].is_users else (), {}, _VOCABULARY)
    code = outside[0].code if outside and outside[0].is_users else None
    if code is None:
        return replace(found, is_direct=False)
    if isinstance(code.node, ast.Call):
        looked_up = [(part, value) for part, value in found.pairs if callee_name(code.node) or _is_variable(part)]
        return Callsite([*looked_up, *_paired(code, args, kwargs, outside[0])], True, _VOCABULARY)
    return replace(found, is_direct=True)


def locate(site: Callsite, operand: Operand, aliases: Sequence[Any], earlier: Sequence[Operand] = ()) -> Operand:
    located = (site.locate(operand, alias, earlier) for alias in aliases)
    found = next((each for each in located if each.span is not None), operand)
    code = code_at(found.span)
    return at(found, code, found.path) if code is not None and found.path else found


def guess(site: Callsite, operand: Operand, earlier: Sequence[Operand]) -> Operand:
    """A library may reshape an argument before JAX sees it. That is the one argument with its dtype and size."""
    taken = {each.span for each in earlier}
    alike = {
        code.span
        for code, value in site.pairs
        if facts.is_array(value) and facts.dtype_of(value) == operand.dtype and value.size == _size(operand)
    }
    return replace(operand, span=next(iter(alike - taken))) if len(alike - taken) == 1 else operand


def _size(operand: Operand) -> int:
    return prod(size or 0 for size in operand.shape or ())


def at(operand: Operand, code: Code, path: facts.Keys) -> Operand:
    """The operand as the part of an expression that the keys lead to."""
    while path and (part := _part(code, path[0])) is not None:
        code, path = part, path[1:]
    return replace(operand, span=code.span, path=path, is_span_exact=not path)


def argument_of(value: Any, frames: list[Frame]) -> tuple[Code, facts.Keys] | None:
    """The expression that passed a value to a traced function. `frames` begin inside the call."""
    outside = list(dropwhile(is_jax, frames))
    entry = frames[len(frames) - len(outside) - 1].variables
    args, kwargs = entry.get("args"), entry.get("kwargs")
    site = callsite(outside, args if isinstance(args, tuple) else (), kwargs if isinstance(kwargs, dict) else {})
    found = locate(site, Operand("", ""), [value])
    code = code_at(found.span)
    return None if code is None else (code, found.path)


def operation_name(outside: list[Frame], otherwise: str) -> str:
    """The operation as the user wrote it, if it was the user who called it."""
    node = outside[0].code.node if outside and outside[0].is_users and outside[0].code else None
    if isinstance(node, ast.Subscript):
        return "__getitem__"
    if isinstance(node, ast.Call):
        return callee_name(node) or callee_name(node.func) or otherwise
    return f"__{name}__" if (name := _OPERATORS.get(type(getattr(node, "op", None)))) else otherwise  # type: ignore[arg-type]


def _is_variable(part: Code) -> bool:
    return isinstance(part.node, (ast.Name, ast.Attribute, ast.Subscript))


def _paired(call: Code, args: Sequence[Any], kwargs: Mapping[str, Any], frame: Frame) -> list[Pair]:
    written, target = arguments(call), receiver(call)
    match target and target.node:
        case ast.Subscript(ast.Attribute(array, "at"), index):  # `x.at[index].set(values)`
            written = [call.at(array), call.at(index), *written[:1]]
        case ast.AST() as node if len(args) > len(written) and facts.is_array(frame.look_up(node)):
            written = [call.at(node), *written]
    plain = next((at for at, each in enumerate(written) if isinstance(each.node, ast.Starred)), len(written))
    named = [(given, value) for name, value in kwargs.items() if (given := keyword(call, name)) is not None]
    return [*zip(written[:plain], args, strict=False), *named]


def _part(code: Code, key: str | int) -> Code | None:
    node = code.node
    if isinstance(node, (ast.Tuple, ast.List)) and isinstance(key, int) and key < len(node.elts):
        is_plain = not any(isinstance(element, ast.Starred) for element in node.elts)
        return code.at(node.elts[key]) if is_plain else None
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return next((code.at(value) for name, value in pairs if getattr(name, "value", None) == key), None)
    is_record = callee_name(node) == "dict" or (callee_name(node) or "")[:1].isupper()
    return transforms.field_of(code, key) if isinstance(key, str) and is_record else None
