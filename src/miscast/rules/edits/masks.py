"""What a mask's ones stand for, as far as the source tells: the places to keep, or those to hide."""

import ast
from typing import Literal

from miscast.model.evidence import Evidence
from miscast.source.files import Code, code_at
from miscast.source.flow import Hop, Tracer
from miscast.source.syntax import argument, arguments, callee_name, number_in, receiver, words_in

Meaning = Literal["keep", "hide"]

_OPPOSITE: dict[Meaning | None, Meaning] = {"keep": "hide", "hide": "keep"}
_PADDING = {"pad", "pads", "padded", "padding"}
_NAMES: dict[Meaning, list[set[str]]] = {
    "keep": [{"attention", "mask"}, {"keep"}, {"valid"}, {"allowed"}],
    "hide": [{word} for word in (*_PADDING, "ignore", "ignored", "hide", "invalid")],
}
_FUNCTIONS: dict[str | None, Meaning] = {"tril": "keep", "tri": "keep", "triu": "hide"}
_TESTS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Gt: "gt", ast.GtE: "ge", ast.Lt: "lt", ast.LtE: "le"}
_BLOCKING = -1000
_REFERENCES = (ast.Name, ast.Attribute, ast.Subscript)
_MAX_DEPTH = 4


def wanted_by(evidence: Evidence) -> Meaning | None:
    """What True means to the call that failed."""
    call = code_at(evidence.location)
    if "canonical_mask" in evidence.operation:
        return "hide"
    if evidence.is_direct and evidence.operation == "scaled_dot_product_attention":
        return "keep"
    is_filled = call is not None and evidence.is_direct and evidence.operation.startswith("masked_fill")
    fill = argument(call, "value", 1 if receiver(call) else 2) if call and is_filled else None
    return "hide" if fill and any(_blocks(hop.code) for hop in Tracer(evidence.stack).back_from(fill)) else None


def _blocks(fill: Code) -> bool:
    """Whether what is filled in counts for nothing in a sum, or after a softmax."""
    node = fill.node
    is_lowest = isinstance(node, ast.Attribute) and (callee_name(node.value), node.attr) == ("finfo", "min")
    return is_lowest or ((number := number_in(node)) is not None and (number == 0 or number <= _BLOCKING))


def meaning_of(mask: Code, tracer: Tracer, depth: int = 0) -> Meaning | None:
    """How it was computed counts for more than what it is called."""
    hops = list(tracer.back_from(mask, stop=_decides)) if depth < _MAX_DEPTH else []
    computed = {_computed_by(hop.code, tracer, depth + 1) for hop in hops if _decides(hop)} - {None}
    names = [words_in(hop.code.node) for hop in hops if isinstance(hop.code.node, _REFERENCES)]
    found = computed or {meaning for meaning, signs in _NAMES.items() if any(s <= n for s in signs for n in names)}
    return found.pop() if len(found) == 1 else None


def _decides(hop: Hop) -> bool:
    return bool(_inverted(hop.code) or _test_in(hop.code)) or callee_name(hop.code.node) in _FUNCTIONS


def _computed_by(code: Code, tracer: Tracer, depth: int) -> Meaning | None:
    if inverted := _inverted(code):
        return _OPPOSITE.get(meaning_of(inverted, tracer, depth) or "keep")  # what is inverted is usually a tokenizer's
    if (test := _test_in(code)) is None:
        return _FUNCTIONS.get(callee_name(code.node))
    name, left, right = test
    if (number := number_in(right.node)) in (0, 1) and name in ("eq", "ne", "gt"):
        inner = meaning_of(left, tracer, depth) or ("keep" if number == 0 else None)
        return inner if (name == "eq") == (number == 1) else _OPPOSITE.get(inner)
    if name in ("eq", "ne"):
        return None if _PADDING.isdisjoint(words_in(right.node)) else "hide" if name == "eq" else "keep"
    is_on_the_left, is_on_the_right = (_counts_positions(side, tracer) for side in (left, right))
    if is_on_the_left == is_on_the_right:
        return None
    return "keep" if (name in ("lt", "le")) == is_on_the_left else "hide"  # positions within a length are kept


def _counts_positions(side: Code, tracer: Tracer) -> bool:
    return any(callee_name(hop.code.node) == "arange" for hop in tracer.back_from(side))


def _inverted(code: Code) -> Code | None:
    node = code.node
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Invert):
        return code.at(node.operand)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub) and getattr(node.left, "value", None) == 1:
        return code.at(node.right)
    return (receiver(code) or argument(code, "input", 0)) if callee_name(node) == "logical_not" else None


def _test_in(code: Code) -> tuple[str, Code, Code] | None:
    """`("eq", x, 0)` for `x == 0` and for `x.eq(0)`."""
    node = code.node
    if isinstance(node, ast.Compare):
        return _TESTS.get(type(node.ops[0]), ""), code.at(node.left), code.at(node.comparators[0])
    name, sides = callee_name(node) or "", [*filter(None, [receiver(code)]), *arguments(code)]
    return (name, sides[0], sides[1]) if name in _TESTS.values() and len(sides) == 2 else None
