"""What a mask's ones stand for, as far as the source tells: the places to keep, or those to hide."""

import ast
import re
from typing import Literal

from miscast.model.evidence import Evidence
from miscast.source.files import Code, code_at
from miscast.source.flow import Hop, Tracer
from miscast.source.syntax import argument, arguments, callee_name, receiver

Meaning = Literal["keep", "hide"]

_OPPOSITE: dict[Meaning | None, Meaning] = {"keep": "hide", "hide": "keep"}
_NAMES: dict[Meaning, re.Pattern[str]] = {
    "keep": re.compile(r"attention_mask|keep|valid|allowed"),
    "hide": re.compile(r"pad|ignore|hide|invalid"),
}
_FUNCTIONS: dict[str | None, Meaning] = {"tril": "keep", "tri": "keep", "triu": "hide"}
_TESTS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Gt: "gt", ast.GtE: "ge", ast.Lt: "lt", ast.LtE: "le"}
_BLOCKING = re.compile(r"-.*(inf|e\+?\d|\d{4})|.*finfo.*\.min")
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
    return "hide" if fill and _BLOCKING.match(fill.text) else None


def meaning_of(mask: Code, tracer: Tracer, depth: int = 0) -> Meaning | None:
    """How it was computed counts for more than what it is called."""
    hops = list(tracer.back_from(mask, stop=_decides)) if depth < _MAX_DEPTH else []
    computed = {_computed_by(hop.code, tracer, depth + 1) for hop in hops if _decides(hop)} - {None}
    names = " ".join(
        hop.code.text for hop in hops if isinstance(hop.code.node, ast.Name | ast.Attribute | ast.Subscript)
    )
    found = computed or {meaning for meaning, pattern in _NAMES.items() if pattern.search(names)}
    return found.pop() if len(found) == 1 else None


def _decides(hop: Hop) -> bool:
    return bool(_inverted(hop.code) or _test_in(hop.code)) or callee_name(hop.code.node) in _FUNCTIONS


def _computed_by(code: Code, tracer: Tracer, depth: int) -> Meaning | None:
    if inverted := _inverted(code):
        return _OPPOSITE.get(meaning_of(inverted, tracer, depth) or "keep")  # what is inverted is usually a tokenizer's
    if (test := _test_in(code)) is None:
        return _FUNCTIONS.get(callee_name(code.node))
    name, left, right = test
    if right.text in ("0", "1") and name in ("eq", "ne", "gt"):
        inner = meaning_of(left, tracer, depth) or ("keep" if right.text == "0" else None)
        return inner if (name == "eq") == (right.text == "1") else _OPPOSITE.get(inner)
    if name in ("eq", "ne"):
        return None if "pad" not in right.text.lower() else "hide" if name == "eq" else "keep"
    return None if "len" not in right.text else "keep" if name in ("lt", "le") else "hide"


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
