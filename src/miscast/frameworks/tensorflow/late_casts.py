"""Python floats that are cast to float64 only after TensorFlow has made float32 of them."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from miscast.frameworks.common import guard
from miscast.frameworks.tensorflow import failures, schemas, tags
from miscast.model.evidence import Evidence
from miscast.model.facts import LateCast
from miscast.model.operands import Damage, Operand
from miscast.source.files import code_at
from miscast.source.frames import Frame, user_stack
from miscast.source.syntax import argument, arguments, called_import

_CONVERTERS = ("tensorflow.constant", "tensorflow.convert_to_tensor", "tensorflow.cast")
# Among many numbers a few meet by chance, and numbers that differ only by float64's own noise are one number.
MIN_SHARE_LOST = 0.25
MIN_RELATIVE_GAP = 1e-12


def check(given: Any, result: Any) -> None:
    """After an eager cast."""
    made = tags.link_of(given)
    is_widened = made is not None and made.operation == "constant" and made.dtype == "float32"
    if is_widened and result.dtype == tf.float64 and not guard.state.busy:
        with guard.investigating():
            failures.warn(partial(_evidence, given))


def _evidence(tensor: Any, frames: list[Frame]) -> Evidence | None:
    """The list is read from the variable that held it, so a conversion has to keep nothing."""
    made, frame = tags.link_of(tensor), next((each for each in frames if each.is_users), None)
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
