"""What is written to a `TensorArray`, which in a graph takes any dtype and fails when the graph runs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.tensorflow import failures, schemas
from miscast.frameworks.tensorflow.gather import gather
from miscast.frameworks.tensorflow.schemas import Slot
from miscast.model.contracts import Component, Contract
from miscast.model.evidence import ONLY_ONCE, Evidence
from miscast.model.facts import WrongArgument, WrongDeclaration
from miscast.source.files import code_at
from miscast.source.flow import Tracer
from miscast.source.frames import Frame, user_stack
from miscast.source.syntax import callee_name


def install(patches: Patches) -> None:
    patches.wrap(tf.TensorArray, "write", _write)


def _write(write: Callable[..., Any], array: Any, index: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(value, tf.Tensor) and value.dtype != array.dtype:
        words = "TensorArray dtype is" if tf.executing_eagerly() else "Invalid data types; op elements"
        error = tf.errors.InvalidArgumentError(None, None, words)
        if failures.submit(error, partial(_evidence, array, index, value)) is not None:
            value = tf.cast(value, array.dtype)
    return write(array, index, value, *args, **kwargs)


def _evidence(array: Any, index: Any, value: Any, frames: list[Frame]) -> Evidence | None:
    stack, components = user_stack(frames), (Component((), array.dtype.name, value.dtype.name),)
    call = code_at(stack[0]) if stack else None
    if call is None:
        return None
    if callee_name(call.node) == "map_fn":
        contract = Contract("map_fn", call.span, components)
        return Evidence(WrongDeclaration(contract), "map_fn", stack, framework="tensorflow", no_retry=ONLY_ONCE)
    made = next(
        (hop.code.span for hop in Tracer(stack).back_from(call) if callee_name(hop.code.node) == "TensorArray"), None
    )
    slots = [Slot("value", value)]
    remedies = schemas.remedies_towards(slots, [array.dtype.name])
    found = WrongArgument(Contract("tensor array", made, components), "the `TensorArray` holds")
    return gather(found, "write", slots, frames, remedies, args=(array, index, value))
