"""Hands the links of a traced function's arguments and captures on to the placeholders that stand for them."""

import sys
import weakref
from types import FrameType
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.framework import func_graph

from miscast.frameworks.common import guard
from miscast.frameworks.common.lineage import link
from miscast.frameworks.common.patches import Function, Patches
from miscast.frameworks.tensorflow import datasets, signatures, tags
from miscast.model.origins import How
from miscast.source.frame_locals import locals_of

MAX_FRAMES_TO_CALLER = 16


def install(patches: Patches) -> None:
    patches.wrap(func_graph, "func_graph_from_py_func", _trace)
    patches.wrap(func_graph.FuncGraph, "capture", _capture)


def _capture(capture: Function, graph: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    placeholder = capture(graph, tensor, *args, **kwargs)
    if placeholder is not tensor:
        _stand_for(placeholder, tensor)
    return placeholder


def _stand_for(placeholder: Any, value: Any) -> None:
    tags.put(placeholder, tags.carried_by(value))
    if isinstance(value, tf.Tensor) and isinstance(placeholder, tf.Tensor):
        placeholder._miscast_argument = weakref.ref(value)


def _trace(trace: Function, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("create_placeholders") is False and len(args) > 3:
        with guard.investigating():
            _tag_arguments(tf.nest.flatten(args[2:4]), sys._getframe(2))
    return trace(*args, **kwargs)


def _tag_arguments(placeholders: list[Any], caller: FrameType) -> None:
    """The real arguments are read from TensorFlow's frames, so that a call which needs no trace costs nothing."""
    call = _variables_of("_maybe_define_function", caller)
    given = tf.nest.flatten((call.get("args"), call.get("kwargs")))
    pairs = list(zip(placeholders, given, strict=True)) if call and len(given) == len(placeholders) else []
    declared = signatures.declaration_of(call["tracing_options"].python_function) if call else None
    for placeholder, value in pairs:
        if isinstance(placeholder, OwnedIterator) and isinstance(value, OwnedIterator):
            _stand_for(placeholder._iterator_resource, value._iterator_resource)
        elif isinstance(placeholder, tf.data.Dataset) and isinstance(value, tf.data.Dataset):
            _stand_for(placeholder._variant_tensor, value._variant_tensor)
        elif isinstance(value, tf.TensorSpec) and declared is not None:
            tags.put(placeholder, link(How.MADE, "input_signature", (declared,), value.dtype.name, None))
        elif isinstance(placeholder, tf.Tensor) and hasattr(value, "__array__") and not tf.is_tensor(value):
            tags.put(placeholder, datasets.link_for_array(placeholder.dtype.name, value))
        else:
            _stand_for(placeholder, value)
    if pairs and all(isinstance(value, tf.TypeSpec) for _, value in pairs):
        dataset = _variables_of("StructuredFunctionWrapper.__init__", caller).get("dataset")
        links = datasets.links_of(dataset) if dataset is not None else ()
        for placeholder, each in zip(placeholders, links, strict=False) if len(links) == len(placeholders) else ():
            tags.put(placeholder, each)


def _variables_of(function: str, frame: FrameType | None) -> dict[str, Any]:
    for _ in range(MAX_FRAMES_TO_CALLER):
        if frame is None or frame.f_code.co_name == "func_graph_from_py_func":
            break
        if frame.f_code.co_qualname == function:
            return locals_of(frame)
        frame = frame.f_back
    return {}
