"""The errors that Keras raises from its own checks of shapes, read from their tracebacks on any backend."""

import ast
import re
import sys
from collections.abc import Iterator
from types import TracebackType
from typing import Any

import keras
import numpy as np
from keras.src.models.functional import Functional
from keras.src.utils import traceback_utils

from miscast.frameworks.common import active, guard
from miscast.frameworks.common.patches import Function, Patches
from miscast.frameworks.keras import declarations
from miscast.model.contracts import Component, Contract
from miscast.model.evidence import ONLY_ONCE, Evidence
from miscast.model.facts import Facts, Labels, LayerShape, LossShape, RowCounts, WrongDeclaration
from miscast.model.stored import Shape
from miscast.source.frames import Frame, nearest_user_frame, unfiltered_frames, user_stack

MAX_LABELS_READ = 1_000_000
_OF_SHAPES = re.compile(
    r"shape|ndim|rank|dimension|total size|output size|cardinality|broadcast|size of tensor", re.IGNORECASE
)
_QUOTED = re.compile(r"\x1b\[1m(.*?)\x1b\[0m", re.DOTALL)  # as Keras repeats the error of a layer
_RELAYED = re.compile(r"in user code:.*?\n    \w+Error: (.*)", re.DOTALL)  # as AutoGraph does
_PASSES = ("fit", "evaluate", "train_on_batch", "test_on_batch")


def install(patches: Patches) -> None:
    patches.wrap(traceback_utils, "_process_traceback_frames", _before_filtering)


def examine(error: BaseException) -> Evidence | None:
    with guard.investigating():
        return _evidence_of(error)
    return None


def _before_filtering(filter_frames: Function, traceback: TracebackType) -> Any:
    """Keras is about to drop its own frames from a traceback, and they hold the tensors."""
    error = sys.exception()
    if error is not None and not guard.state.busy:
        with guard.investigating():
            if evidence := _evidence_of(error):
                # AutoGraph and Keras raise copies of an error, in which only each single line is left as it was.
                active.host.judge(evidence, Exception((evidence.message or "").partition("\n")[0]))
    return filter_frames(traceback)


def _evidence_of(error: BaseException) -> Evidence | None:
    earlier = error.__context__
    if earlier is not None and "when computing loss" in str(error) and str(earlier) in str(error):
        error = earlier
    quoted = _QUOTED.search(str(error)) or _RELAYED.fullmatch(str(error))
    message = (quoted[1] if quoted else str(error)).strip()
    frames = unfiltered_frames(error) if _OF_SHAPES.search(message) else []
    if not frames or frames[0].module == traceback_utils.__name__:
        return None
    found = _of_a_loss(frames)  # whose arithmetic the backend may refuse
    if isinstance(error, ValueError) and frames[0].module.startswith("keras.src."):
        found = found or _of_rows(frames[0]) or _of_an_input(frames) or _of_a_layer(frames)
    if found is None:
        return None
    return Evidence(found, "fit", user_stack(frames), message=message, framework="tensorflow", no_retry=ONLY_ONCE)


def _of_rows(raiser: Frame) -> Facts | None:
    if raiser.function != "check_data_cardinality":
        return None
    parts = zip(("x", "y", "sample_weight"), raiser.variables["data"], strict=False)
    return RowCounts(tuple((name, shape[0]) for name, part in parts for shape in _shapes_in(part) if shape))


def _of_a_loss(frames: list[Frame]) -> Facts | None:
    calls = [frame for frame in _within_keras(frames) if {"y_true", "y_pred"} <= frame.variables.keys()]
    if not calls or not calls[0].module.startswith("keras.src.losses.") or calls[0].function == "__call__":
        return None
    # The outermost has the labels as they were given, before they were cast and squeezed.
    given = next(frame for frame in reversed(calls) if hasattr(frame.variables["y_true"], "shape") or frame is calls[0])
    labels, outputs = given.variables["y_true"], calls[0].variables["y_pred"]
    if not (hasattr(labels, "shape") and hasattr(outputs, "shape")):
        return None
    if given.module == keras.Loss.__module__:  # which has cast them by now
        labels = _named_by_the_user(frames, _shape_of(labels), labels)
    fitting = _shape_of(outputs)[: -1 if "sparse" in calls[0].function else None]
    if _shape_of(calls[0].variables["y_true"])[1:] == fitting[1:]:
        return None
    running = next((frame for frame in frames if frame.function in _PASSES and "y" in frame.variables), None)
    model = running.variables.get("self") if running else None
    is_compiled = any(frame.module.endswith("compile_utils") for frame in calls)
    return LossShape(
        calls[0].function if calls[0].function != "call" else calls[0].variables["self"].name,
        _shape_of(labels),
        _shape_of(outputs),
        _kind_of(labels, running.variables["y"] if running else None),
        declarations.compiled_at(model) if is_compiled else (),
        declarations.made_at(model.layers[-1]) if isinstance(model, (Functional, keras.Sequential)) else None,
    )


def _named_by_the_user(frames: list[Frame], shape: Shape, otherwise: Any) -> Any:
    """The one tensor of this shape among the variables of the user's failed expression."""
    frame = nearest_user_frame(frames)
    if frame is None or frame.code is None:
        return otherwise
    names = {each.id for each in ast.walk(frame.code.node) if isinstance(each, ast.Name)}
    values = [frame.variables[name] for name in names & frame.variables.keys()]
    alike = [each for each in values if hasattr(type(each), "dtype") and _shapes_in(each) == (shape,)]
    return alike[0] if len(alike) == 1 else otherwise


def _kind_of(batch: Any, whole: Any) -> Labels | None:
    """A traced batch has no values, but the array that it came from has."""
    values = next((each for each in (whole, batch) if _has_values(each)), None)
    if values is None:
        return "classes" if "int" in keras.backend.standardize_dtype(batch.dtype) else None
    array = np.asarray(values[: max(1, MAX_LABELS_READ // max(int(np.prod(values.shape[1:])), 1))])
    if array.dtype.kind not in "biuf" or (array < 0).any() or (array % 1).any():
        return None
    return "one-hot" if array.ndim > 1 and array.shape[-1] > 1 and (array.sum(-1) == 1).all() else "classes"


def _has_values(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray) or type(value).__module__.startswith("pandas")
    return (is_array or type(value).__name__ in ("EagerTensor", "ArrayImpl")) and len(value.shape) > 0


def _of_an_input(frames: list[Frame]) -> Facts | None:
    """A `Sequential` does not check its `Input`, so there it is a later layer that raises."""
    for frame in _within_keras(frames):
        model, variables = frame.variables.get("self"), frame.variables
        if not isinstance(model, Functional):
            continue
        given = _shapes_in(variables.get("flat_inputs", variables.get("inputs", variables.get("arg_0"))))
        for declared, shape in zip(model._inputs, given, strict=True) if len(given) == len(model._inputs) else ():
            component = Component((), declared.dtype, declared.dtype, tuple(declared.shape), shape)
            if not component.shape_fits:
                made = declarations.made_at(declared._keras_history.operation)
                return WrongDeclaration(Contract("model input", made, (component,)))
    return None


def _of_a_layer(frames: list[Frame]) -> Facts | None:
    for frame in _within_keras(frames):
        layer = frame.variables.get("self")
        if frame.module == keras.Layer.__call__.__module__ and frame.function == "__call__":
            shapes = _shapes_in(frame.variables.get("args", ())[:1] or frame.variables.get("kwargs"))
            spec = frames[0].variables["spec"] if frames[0].function == "_check_input_spec" else None
            if not shapes or not type(layer).__module__.startswith("keras."):
                return None
            sizes = dict(spec.axes) if spec else {}
            rank = spec and (spec.ndim or spec.min_ndim)
            return LayerShape(type(layer).__name__, shapes, declarations.made_at(layer), rank, tuple(sizes.items()))
    return None


def _within_keras(frames: list[Frame]) -> Iterator[Frame]:
    """Those out to the nearest of the user's."""
    for frame in frames:
        if frame.is_users:
            return
        if frame.module.startswith("keras."):
            yield frame


def _shapes_in(structure: Any) -> tuple[Shape, ...]:
    return tuple(_shape_of(each) for each in keras.tree.flatten(structure) if getattr(each, "shape", None) is not None)


def _shape_of(tensor: Any) -> Shape:
    return tuple(int(size) if isinstance(size, (int, np.integer)) else None for size in tensor.shape)
