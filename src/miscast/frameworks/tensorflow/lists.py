"""Python lists and numbers as operands. They carry no link, and are often tensors by the time an operation fails."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from miscast.frameworks.common import guard
from miscast.frameworks.tensorflow import facts, failures, schemas, tags
from miscast.model.evidence import Evidence
from miscast.model.facts import LateCast
from miscast.model.operands import Damage, Operand
from miscast.model.origins import How, Step
from miscast.model.places import Span
from miscast.source.definitions import definition_of
from miscast.source.files import Code, code_at
from miscast.source.flow import Hop, Tracer
from miscast.source.frames import Frame, nearest_user_frame, user_stack
from miscast.source.positions import stack_of
from miscast.source.sites import here_with_callers
from miscast.source.syntax import argument, arguments, called_import

_DISPLAYS = (ast.List, ast.Tuple)

_CONVERTERS = ("tensorflow.constant", "tensorflow.convert_to_tensor", "tensorflow.cast")
# Among many numbers a few meet by chance, and numbers that differ only by float64's own noise are one number.
MIN_SHARE_LOST = 0.25
MIN_RELATIVE_GAP = 1e-12


def converted_to(tensor: Any, given: Iterable[Any]) -> Iterator[Any]:
    """The lists among a call's arguments that the tensor may have been made from."""
    for value in given if _is_converted(tensor) else ():
        is_list = type(value) in (list, tuple) and not schemas.is_typed(value)
        if is_list and schemas.dtype_of(value) == tensor.dtype.name and _holds_the_same(value, tensor):
            yield value


def written_in(call: Code, value: Any, earlier: Sequence[Operand]) -> Code | None:
    """The one argument that is written out as a list with the shape of the value."""
    if not isinstance(call.node, ast.Call) or (schemas.is_typed(value) and not _is_converted(value)):
        return None
    shape, taken = facts.shape_of(value) or _shape_of(value), {each.span for each in earlier}
    given = map(call.at, [*call.node.args, *(each.value for each in call.node.keywords)])
    found = [each for each in given if shape and _written_shape(each.node) == shape and each.span not in taken]
    return found[0] if len(found) == 1 else None


def origin_of(operand: Operand, stack: tuple[Span, ...]) -> Step | None:
    """The division that made a float of whole numbers, or else the list itself."""
    start = code_at(operand.span)
    hops = list(Tracer(stack).back_from(start, operand.path, _computes)) if start else []
    for hop in hops if operand.dtype == "float32" else ():
        if isinstance(hop.code.node, ast.BinOp) and isinstance(hop.code.node.op, ast.Div):
            return Step(How.COMPUTED, "/", operand.dtype, None, (hop.code.span,))
    made = next((hop for hop in hops if not _passes_on(hop)), None)
    if made is None or made.path or not isinstance(made.code.node, (*_DISPLAYS, ast.ListComp)):
        return None
    return Step(How.MADE, tags.NUMBER, operand.dtype, None, (made.code.span,))


def _computes(hop: Hop) -> bool:
    return not (_passes_on(hop) or isinstance(hop.code.node, (ast.ListComp, *_DISPLAYS)))


def _passes_on(hop: Hop) -> bool:
    code, node = hop.code, hop.code.node
    if isinstance(node, ast.Call):
        return definition_of(code.at(node.func), [code.file]) is not None
    return isinstance(node, (ast.Name, ast.Attribute))


def _is_converted(value: Any) -> bool:
    """Whether TensorFlow made the tensor from data, without being asked to."""
    chain = tags.link_of(value)
    if chain is None or chain.operation != "constant":
        return False
    return chain.stack()[:1] == stack_of(here_with_callers())[:1]


def _holds_the_same(value: Any, tensor: Any) -> bool:
    return _shape_of(value) == facts.shape_of(tensor) and bool(
        np.array_equal(np.asarray(value).astype(tensor.dtype.as_numpy_dtype), tf.get_static_value(tensor))
    )


def _shape_of(value: Any) -> tuple[int, ...] | None:
    try:
        return tuple(np.shape(value))
    except ValueError:  # rows of unequal lengths
        return None


def _written_shape(node: ast.AST) -> tuple[int, ...]:
    if not isinstance(node, _DISPLAYS) or not node.elts:
        return ()
    return (len(node.elts), *_written_shape(node.elts[0]))


def check_cast(given: Any, result: Any) -> None:
    """An eager cast to float64 comes too late for Python floats that TensorFlow has made float32 of."""
    made = tags.link_of(given)
    is_widened = made is not None and made.operation == "constant" and made.dtype == "float32"
    if is_widened and result.dtype == tf.float64 and not guard.state.busy:
        with guard.investigating():
            failures.warn(partial(_about_a_late_cast, given))


def _about_a_late_cast(tensor: Any, frames: list[Frame]) -> Evidence | None:
    """The list is read from the variable that held it, so a conversion has to keep nothing."""
    made, frame = tags.link_of(tensor), nearest_user_frame(frames)
    conversion = code_at(next(iter(made.stack()), None)) if made else None
    if conversion is None or frame is None or frame.code is None or called_import(frame.code) != "tensorflow.cast":
        return None
    given = arguments(conversion)
    is_default = conversion == frame.code or argument(conversion, "dtype", 1) is None
    if not (given and called_import(conversion) in _CONVERTERS and is_default):
        return None
    numbers = frame.look_up(given[0].node)
    if type(numbers) not in (list, tuple) or schemas.dtype_of(numbers) != "float32" or schemas.is_typed(numbers):
        return None
    try:
        exact = np.asarray(numbers, np.float64)
    except ValueError:  # the variable has been given another list since
        return None
    with np.errstate(all="ignore"):
        example = _merged(exact) if np.array_equal(exact.astype(np.float32), tensor) else None
    if example is None:
        return None
    data = Operand("value", "float64", span=given[0].span, is_span_exact=True)
    return Evidence(LateCast(example), "cast", user_stack(frames), (data,), framework="tensorflow")


def _merged(exact: Any) -> Damage | None:
    distinct = np.unique(exact[np.isfinite(exact)])
    rounded = distinct.astype(np.float32)
    are_apart = np.diff(distinct) > MIN_RELATIVE_GAP * np.abs(distinct[1:])
    lost = np.flatnonzero(are_apart & (rounded[1:] == rounded[:-1]) & (rounded[1:] != 0))
    if lost.size < max(1, MIN_SHARE_LOST * distinct.size):
        return None
    return Damage("rounded", (float(distinct[lost[0]]), float(distinct[lost[0] + 1])), float(rounded[lost[0]]))
