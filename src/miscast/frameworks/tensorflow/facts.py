"""Plain facts about a live tensor, variable or array."""

import ast
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from miscast.frameworks.common import arrays
from miscast.frameworks.common.lineage import Link, steps_of
from miscast.frameworks.tensorflow import schemas, tags
from miscast.frameworks.tensorflow.schemas import Slot
from miscast.model import dtypes
from miscast.model.operands import Operand, Role, Values
from miscast.model.origins import ARRAY, How, Step
from miscast.model.stored import Shape
from miscast.source.files import code_at
from miscast.source.syntax import called_import, callee_name

MAX_GRAPH_STEPS = 32

_REARRANGING = frozenset(
    {"Identity", "Reshape", "Squeeze", "ExpandDims", "StridedSlice", "Slice", "Transpose", "Tile", "EnsureShape"}
)
_ROUNDING = frozenset({"Floor", "Ceil", "Round", "Rint", "FloorDiv"})
_CONVERTERS = frozenset({"constant", "convert_to_tensor", "Variable", "array"})
_FACTORIES = frozenset(
    {"zeros", "ones", "fill", "full", "eye", "range", "arange", "linspace", "one_hot", "normal", "uniform"}
)


def describe(slot: Slot) -> Operand:
    value, dtype, role = slot.value, schemas.dtype_of(slot.value) or "object", slot.role
    variable = tags.variable_in(value)
    # A float64 variable is far more often NumPy's default than the model's precision.
    if variable is not None and role is Role.DATA and variable.trainable and dtype in ("float32", *dtypes.HALF):
        role = Role.WEIGHT
    return Operand(
        slot.parameter,
        dtype,
        shape_of(value),
        role=role,
        container="array" if arrays.is_array(value) else "tensor",
        values=None if role is Role.WEIGHT else values_of(value),
        is_whole=_is_whole(value),
        history=history_of(tags.link_of(value)),
    )


def history_of(chain: Link | None) -> tuple[Step, ...]:
    return tuple(map(_as_written, steps_of(chain)))


def shape_of(value: Any) -> Shape | None:
    if not hasattr(value, "shape"):
        return None if isinstance(value, (list, tuple)) else ()
    shape = tf.TensorShape(value.shape)
    return None if shape.rank is None else tuple(shape.as_list())


def values_of(value: Any) -> Values | None:
    """In a graph, those of the constant or the argument that the tensor was cut from."""
    value = _source_of(value)
    if tf.is_symbolic_tensor(value):
        value = tf.get_static_value(value) if value.op.type == "Const" else None
    elif tags.variable_in(value) is not None and not tf.executing_eagerly():
        return None
    if value is None or schemas.dtype_of(value) in (None, "string", "resource", "variant"):
        return None
    if isinstance(value, (list, tuple)) and schemas.is_typed(value):
        return None
    return arrays.summarise(np.asarray(value))


def _source_of(value: Any) -> Any:
    for _ in range(MAX_GRAPH_STEPS):
        if not tf.is_symbolic_tensor(value):
            break
        if value.op.type in _REARRANGING:
            value = value.op.inputs[0]
        elif (argument := getattr(value, "_miscast_argument", lambda: None)()) is not None:
            value = argument
        else:
            break
    return value


def _is_whole(value: Any) -> bool:
    source = _source_of(value)
    if not tf.is_symbolic_tensor(source):
        return False
    before = source.op.inputs[0].dtype if source.op.type == "Cast" else None
    return source.op.type in _ROUNDING or (before is not None and (before.is_integer or before.is_bool))


def _as_written(step: Step) -> Step:
    """One call of the user's runs many operations, and the step is told by the call."""
    code = code_at(step.stack[0]) if step.stack else None
    if code is None or step.operation in (ARRAY, "input_signature"):
        return step
    name = callee_name(code.node) or ""
    if (called := called_import(code)).startswith(("tensorflow.", "keras.")) and ".data." not in called:
        if name == "cast" and step.how is How.CAST:
            return replace(step, operation=name)
        if name in _CONVERTERS | _FACTORIES:
            return replace(step, how=How.CONVERTED if name in _CONVERTERS else How.MADE, operation=name)
    is_division = isinstance(code.node, ast.BinOp) and isinstance(code.node.op, ast.Div)
    if step.how in (How.CAST, How.COMPUTED) and (name or is_division):
        return replace(step, how=How.COMPUTED, operation=name or "/")
    return step
