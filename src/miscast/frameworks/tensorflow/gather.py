"""Builds evidence from a call's values and the frames around it."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import tensorflow as tf

from miscast.frameworks.common import arrays
from miscast.frameworks.common.callsites import Callsite, Vocabulary, callsite_of
from miscast.frameworks.common.scopes import namespaces_of, scopes_of
from miscast.frameworks.tensorflow import facts, lists, schemas, tags
from miscast.frameworks.tensorflow.schemas import Slot
from miscast.model import dtypes
from miscast.model.evidence import Evidence
from miscast.model.facts import Facts
from miscast.model.operands import Operand, Role
from miscast.model.origins import ARRAY, How, Step
from miscast.model.places import Span
from miscast.model.scopes import Variable
from miscast.model.verdicts import Repair
from miscast.source.files import Code, code_at
from miscast.source.flow import Tracer
from miscast.source.frames import Frame, stored_items, user_stack
from miscast.source.syntax import callee_name

_AUTOGRAPH = "tensorflow.python.autograph."
_GENERATED_PARTS = ("loop_body", "loop_test", "if_body", "else_body")
_UNCHANGING = (ast.Name, ast.Attribute, ast.Tuple, ast.List)
_WRAPPERS = ("error_handler", "op_dispatch_handler", "wrapper")


def _is_tensor(value: Any) -> bool:
    return issubclass(type(value), tf.Tensor) or tags.variable_in(value) is not None


def _is_layer(value: Any) -> bool:
    return any(base.__name__ == "Layer" and "keras" in base.__module__ for base in type(value).__mro__)


_VOCABULARY = Vocabulary(_is_tensor, _is_layer, history_of=tags.link_of)


def gather(
    found: Facts,
    operation: str,
    slots: Sequence[Slot],
    frames: list[Frame],
    remedies: tuple[Repair, ...] | None = None,
    *,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    places: Sequence[Code | None] = (),
) -> Evidence:
    """`args` are those of a call that the user made straight to a hook. `places` name slots that no call shows."""
    stack = _as_called(frames)
    code = code_at(stack[0]) if stack else None
    operation = (callee_name(code.node) if code else None) or operation
    callsite = callsite_of(_without_plumbing(frames), operation, args, kwargs or {}, _VOCABULARY)
    layer = next((each for frame in frames if _is_layer(each := frame.variables.get("self"))), None)
    is_in_call = any(frame.is_users and frame.variables.get("self") is layer for frame in frames) and layer is not None
    precision = layer.compute_dtype if layer is not None and is_in_call else None
    operands: list[Operand] = []
    variables = []
    for slot, place in zip(slots, [*places, *[None] * len(slots)], strict=False):
        slot = replace(slot, value=_as_given(slot.value, callsite, slots))
        operand = facts.describe(slot)
        is_untyped = not schemas.is_typed(slot.value)
        if place is not None:
            operand = replace(operand, span=place.span, is_span_exact=True)
        else:
            operand = callsite.locate(operand, slot.value, operands)
        if operand.span is None and code and (written := lists.written_in(code, slot.value, operands)):
            operand, is_untyped = replace(operand, span=written.span, is_span_exact=True), True
        if operand.span is None and operand.role is Role.INDEX and operand.parameter.endswith("s"):
            operand = replace(operand, parameter=f"`{operand.parameter}` argument")
        if is_untyped and (step := lists.origin_of(operand, stack)):
            operand = replace(operand, history=(step,))
        # Within a layer, what has the layer's precision is right.
        if precision in dtypes.HALF and operand.role is Role.WEIGHT:
            operand = replace(operand, role=Role.DATA)
        operands.append(replace(_traced(operand, stack), requires_grad=operand.dtype == precision))
        if tags.variable_in(slot.value) is not None:
            variables.append(operands[-1])
    return Evidence(
        found,
        operation,
        stack,
        tuple(operands),
        remedies,
        framework="tensorflow",
        is_direct=True,
        scopes=scopes_of(namespaces_of(frames), partial(_variables, precision is not None)),
        variables=tuple(variables),
    )


def given_values(frames: list[Frame]) -> list[Any]:
    """The tensors and arrays among the arguments of the user's call."""
    return list({id(value): value for value in _values_in(callsite_in(frames))}.values())


def callsite_in(frames: list[Frame]) -> Callsite:
    return callsite_of(_without_plumbing(frames), "", (), {}, _VOCABULARY)


def _as_called(frames: list[Frame]) -> tuple[Span, ...]:
    """AutoGraph makes a function of each loop's body and of each branch, which the user never wrote."""
    users = [frame for frame in frames if frame.is_users]
    are_parts = [False, *(frame.function.startswith(_GENERATED_PARTS) for frame in users)]
    return user_stack(
        [frame for frame, is_around_a_part in zip(users, are_parts, strict=False) if not is_around_a_part]
    )


def _without_plumbing(frames: list[Frame]) -> list[Frame]:
    """The frame that the user's call entered has to be one whose arguments line up with the call's."""
    kept = [frame for frame in frames if not frame.module.startswith(_AUTOGRAPH)]
    depth = next((at for at, frame in enumerate(kept) if frame.is_users), 0)
    for entered in reversed(range(depth)):
        if kept[entered].function not in _WRAPPERS:
            is_method = next(iter(kept[entered].arguments()[1]), "") == "self"
            return [*kept[: entered + 1], *kept[depth:]] if is_method else kept
    return kept


def _values_in(callsite: Callsite) -> Iterator[Any]:
    for _, held in callsite.pairs:
        for value in (held, *stored_items(held).values()):
            if _is_tensor(value) or arrays.is_array(value):
                yield value


def _as_given(value: Any, callsite: Callsite, slots: Sequence[Slot]) -> Any:
    """The user's own argument, which TensorFlow may have read, converted or reshaped before the operation."""
    given = list(_values_in(callsite))
    if any(each is value for each in given) or not isinstance(value, tf.Tensor):
        return value
    origin, dtype = tags.link_of(value), schemas.dtype_of(value)
    free = [each for each in given if schemas.dtype_of(each) == dtype and not any(each is s.value for s in slots)]
    related = (each for each in free if origin is not None and tags.link_of(each) is origin)
    converted = (each for each in free if arrays.is_array(each) and each.shape == facts.shape_of(value))
    return next(chain(related, converted, lists.converted_to(value, (held for _, held in callsite.pairs))), value)


def _traced(operand: Operand, stack: tuple[Span, ...]) -> Operand:
    """Adds what only the source can tell: arrays and numbers carry no link."""
    start, history = code_at(operand.span), operand.history
    if start is None:
        return operand
    if operand.container == "array":
        return replace(operand, history=(Step(How.CONVERTED, ARRAY, operand.dtype, None, (start.span,)),))
    hops = Tracer(stack).back_from(start, operand.path)
    if not history or (history[0].operation == tags.NUMBER and history[0].how is not How.MADE):
        made = next((hop.code for hop in hops if not isinstance(hop.code.node, _UNCHANGING)), None)
        if made is not None and _is_number(made, operand.dtype):
            history = (Step(How.MADE, tags.NUMBER, operand.dtype, None, (made.span,)),)
    return replace(operand, history=history)


def _is_number(code: Code, dtype: str) -> bool:
    node = code.node.operand if isinstance(code.node, ast.UnaryOp) else code.node
    return isinstance(node, ast.Constant) and schemas.dtype_of(node.value) == dtype


def _variables(is_in_a_layer: bool, name: str, value: Any) -> Iterator[Variable]:
    if _is_tensor(value) and dtypes.is_float(dtype := schemas.dtype_of(value) or ""):
        yield Variable(name, "tensor", dtype=dtype)
    elif name == "self" and is_in_a_layer and _is_layer(value):
        yield Variable("self.compute_dtype", "dtype", dtype=value.compute_dtype)
