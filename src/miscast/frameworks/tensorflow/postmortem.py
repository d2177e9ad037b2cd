"""Errors that TensorFlow raises from checks of its own in Python, and those of devices, read from their tracebacks."""

import re
import sys
from dataclasses import replace
from functools import partial
from types import FrameType, TracebackType
from typing import Any

import tensorflow as tf
from tensorflow.python.util import traceback_utils

from miscast.frameworks.common import guard, wordings
from miscast.frameworks.common.lineage import steps_of
from miscast.frameworks.common.patches import Function, Patches
from miscast.frameworks.tensorflow import failures, records, schemas, strays, tags
from miscast.frameworks.tensorflow.gather import callsite_in, gather, given_values
from miscast.frameworks.tensorflow.schemas import Slot
from miscast.model.evidence import ONLY_ONCE, Evidence
from miscast.model.facts import DtypeFault, VariableDevice
from miscast.model.operands import Operand, Role
from miscast.source.frames import Frame, inside_libraries, traceback_frames, user_stack
from miscast.source.ownership import IS_USER_FILE

_UNCONVERTED = re.compile(r"Cannot convert .* to EagerTensor")
_RETRYING = ("_operator", "_assign", "_match")
_ELSEWHERE = re.compile(r"access resource .* located in device \S*device:(\S+) from device \S*device:(\S+)")


def install(patches: Patches) -> None:
    patches.wrap(traceback_utils, "_process_traceback_frames", _before_filtering)


def examine(error: BaseException) -> Evidence | None:
    frames = traceback_frames(error.__traceback__)
    with guard.investigating():
        found = _about_python_checks(error, frames)
        return found and replace(found, message=str(error).strip())
    return None


def _before_filtering(filter_frames: Function, traceback: TracebackType) -> Any:
    """TensorFlow is about to drop its own frames from a traceback, and they hold the operands."""
    error = sys.exception()
    if isinstance(error, (TypeError, ValueError)) and not failures.was_submitted(error):
        inner = traceback_frames(traceback)[:-1]
        if not any(frame.is_users for frame in inner) and not _will_be_retried(sys._getframe(1)):
            failures.submit(error, lambda outer: _about_python_checks(error, [*inner, *outer[1:]]))
    return filter_frames(traceback)


def _will_be_retried(frame: FrameType | None) -> bool:
    """Whether a hook that can repair the call is yet to see its error."""
    while frame is not None and not IS_USER_FILE[frame.f_code.co_filename]:
        if frame.f_code.co_name in _RETRYING and frame.f_globals.get("__package__") == __package__:
            return True
        frame = frame.f_back
    return False


def _about_python_checks(error: BaseException, frames: list[Frame]) -> Evidence | None:
    if not (frames and frames[0].module.startswith("tensorflow.") and isinstance(error, (TypeError, ValueError))):
        return None
    return _about_a_quotient(error, frames) or _about_dtypes(error, frames)


def _about_a_quotient(error: BaseException, frames: list[Frame]) -> Evidence | None:
    """A size that was computed with `/` cannot be converted to integers. Some functions reword that error."""
    before = traceback_frames(error.__context__.__traceback__) if error.__context__ else []
    is_reworded = bool(before) and before[-1].frame is frames[0].frame
    inner = inside_libraries([*(before if is_reworded else ()), *frames])
    converting = next((frame.variables for frame in inner if frame.function == "_constant_impl"), {})
    value, dtype = converting.get("value"), converting.get("dtype")
    if schemas.is_typed(value) or schemas.dtype_of(value) != "float32" or dtype not in (tf.int32, tf.int64):
        return None
    slots = [Slot("size", value, Role.INDEX)]
    evidence = gather(DtypeFault(), "call", slots, frames, schemas.remedies_towards(slots, [tf.as_dtype(dtype).name]))
    is_quotient = any(step.operation == "/" for step in evidence.operands[0].history)
    return replace(evidence, no_retry=ONLY_ONCE) if is_quotient else None


def _about_dtypes(error: BaseException, frames: list[Frame]) -> Evidence | None:
    values, refusing = given_values(frames), frames[0].variables
    if frames[0].function == "__tf_tensor__" and refusing.get("dtype") is not None:
        tensor, wanted = refusing["self"], tf.as_dtype(refusing["dtype"]).name
        values = [tensor, *(each for each in values if schemas.dtype_of(each) == wanted)][:2]
        targets = [wanted, tensor.dtype.name][: len(values)]
    else:
        reading = wordings.stated_by(error)
        if reading is None or reading.kind != "dtype":
            return None
        named = [each for each in (reading.got, reading.wanted) if each]
        values = [each for each in values if schemas.dtype_of(each) in named]
        present = list(dict.fromkeys(str(schemas.dtype_of(each)) for each in values))
        targets = present if len(present) > 1 else [each for each in named if each not in present]
        if values and targets == ["float32"] and _UNCONVERTED.search(str(error)):  # a Python float met integers
            given = (held for _, held in callsite_in(frames).pairs)
            values += [each for each in given if not schemas.is_typed(each) and schemas.dtype_of(each) == "float32"][:1]
    slots = [Slot("argument", each) for each in values]
    remedies = schemas.remedies_towards(slots, targets)
    return replace(gather(DtypeFault(), "call", slots, frames, remedies), no_retry=ONLY_ONCE) if remedies else None


def graph_failed(error: Exception, function: Any) -> None:
    failures.submit(error, partial(_about_graph, error, function))


def _about_graph(error: Exception, function: Any, frames: list[Frame]) -> Evidence | None:
    """A function compiled by XLA cannot read a variable on another device."""
    found = _ELSEWHERE.search(str(error))
    if found is None:
        return strays.about_graph(error, function.graph, user_stack(frames)) or records.examine(error)
    device, running = found.groups()
    stray = next((each for each in function.variables if each.device.endswith(device)), None)
    variable = Operand("variable", "resource", device=device.lower(), history=steps_of(tags.link_of(stray)))
    return Evidence(VariableDevice(running.lower()), "call", user_stack(frames), (variable,), framework="tensorflow")
