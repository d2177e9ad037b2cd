"""How findings speak of operands and places."""

import os

from miscast.model.evidence import Evidence
from miscast.model.facts import ShapeFault
from miscast.model.operands import Damage, Field, Operand
from miscast.model.places import Span
from miscast.model.stored import Shape
from miscast.source.cells import in_cell
from miscast.source.files import code_at
from miscast.source.syntax import short_text

_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "truediv": "/",
    "pow": "**",
    "matmul": "@",
    "and": "&",
    "or": "|",
    "xor": "^",
    "invert": "~",
    "eq": "==",
    "getitem": "[...]",
    "setitem": "[...] =",
}


def name_of(operand: Operand, evidence: Evidence) -> str:
    """The operand as the user knows it, with code in backticks."""
    if operand.description:
        return operand.description
    if operand.name:
        return f"`{operand.name}`"
    code, holder = code_at(operand.span), operand.holder
    text = short_text(code) if code else None
    if holder is not None and not holder.derived and not operand.is_span_exact and not operand.path:
        return f"`{holder.path}`"
    if text is not None and (operand.is_span_exact or operand.path or not isinstance(evidence.facts, ShapeFault)):
        return f"`{text}{_subscripts(operand)}`"
    parameter = "other operand" if operand.parameter == "other" else operand.parameter
    if evidence.layer and not evidence.is_direct:
        return f"the {parameter} of layer `{evidence.layer}`"
    return f"the {parameter} of {operation_of(evidence)}"


def operation_of(evidence: Evidence) -> str:
    name = evidence.operation
    if name.startswith("__"):
        bare = name.strip("_")
        name = _OPERATORS.get(bare) or _OPERATORS.get(bare[1:]) or bare
    return f"`{name.lstrip('_')}`"


def label_of(operand: Operand, with_device: bool) -> str:
    """`float32[4, 6] on cuda:0`, after the path of a tensor that the labelled expression only holds."""
    if operand.container == "number":
        return f"{_subscripts(operand)}{' is ' * bool(operand.path)}a Python number, taken as {operand.dtype}"
    if operand.container not in ("tensor", "array"):
        return f"a {operand.dtype}"
    sizes = "" if operand.shape is None else shape_text(operand.shape)
    text = f"{'NumPy ' * (operand.container == 'array')}{operand.dtype}{sizes}"
    if with_device and operand.device and operand.container == "tensor":
        text += f" on {operand.device}"
    if operand.path:
        return f"{_subscripts(operand)} is {text}"
    if operand.holder is not None and not operand.holder.derived and not operand.is_span_exact:
        return f"{operand.holder.path}: {text}"
    return text if operand.is_span_exact or operand.span is None or operand.name else f"arrives as {text}"


def shape_text(shape: Shape | None) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape or ())}]"


def _subscripts(operand: Operand) -> str:
    return "".join(
        f".{key}" if isinstance(key, Field) else f'["{key}"]' if isinstance(key, str) else f"[{key}]"
        for key in operand.path
    )


def change_in(damage: Damage) -> str:
    """`2.5 becomes 2`, or `16777216 and 16777217 both become 16777216`."""
    digits = {"truncated": 6, "overflowed": 4}.get(damage.kind, 13)
    *before, after = (str(n) if isinstance(n, int) else f"{n:.{digits}g}" for n in (*damage.before, damage.after))
    return f"{' and '.join(before)} {'both become' if before[1:] else 'becomes'} {after}"


def on(device: str | None) -> str:
    return "on the CPU" if device == "cpu" else f"on {device}"


def place(span: Span) -> str:
    span = in_cell(span)
    return f"{os.path.basename(span.file)}:{span.line}"


def in_function(span: Span) -> str:
    return f" in `{span.function.replace('.<locals>', '')}`" if span.function and "<" not in span.function[-9:] else ""
