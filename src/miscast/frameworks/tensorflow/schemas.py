"""What an operation accepts, read from TensorFlow's own definition of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from miscast.frameworks.common import arrays
from miscast.frameworks.common.trial_casts import all_towards
from miscast.frameworks.tensorflow import tags
from miscast.model import dtypes
from miscast.model.operands import Role
from miscast.model.verdicts import Repair

_USUAL = ("float32", "int32", "int64", "bool", "complex64")
_OPAQUE = ("resource", "variant")
_IN_MEMORY = ("builtins", "pandas", "PIL", "tensorflow", "torch")
_CHOOSE_THEIR_DTYPE = ("ArgMax", "ArgMin")


@dataclass(frozen=True)
class Slot:
    """A value that a call was given, and where."""

    parameter: str
    value: Any
    role: Role = Role.DATA
    item: int | None = None  # its position, if the argument is a list


def dtype_of(value: Any) -> str | None:
    """The dtype that the value has, or that TensorFlow would give it. None for what is no dense tensor."""
    if isinstance(value, tf.Tensor) or tags.variable_in(value) is not None:
        return str(tf.as_dtype(value.dtype).base_dtype.name)
    if arrays.is_array(value):
        return "string" if value.dtype.kind in "SU" else str(value.dtype.name)
    if type(value) in (list, tuple) and value:
        kinds = {dtype_of(item) for item in value[:1000]}
        return "float32" if kinds == {"int32", "float32"} else kinds.pop() if len(kinds) == 1 else None
    return {bool: "bool", int: "int32", float: "float32"}.get(type(value))


def is_typed(value: Any) -> bool:
    """Python's numbers and lists take the dtype that is asked of them, where they can."""
    return hasattr(value, "dtype") or (type(value) in (list, tuple) and any(map(is_typed, value[:1000])))


def is_in_memory(value: Any) -> bool:
    """Reading any other array-like may run the program's code, or fetch the data, a second time."""
    if isinstance(value, (list, tuple)):
        return not value or is_in_memory(value[0])
    is_plain = isinstance(value, (np.ndarray, np.generic, tf.Tensor, int, float, str, bytes))
    return is_plain or type(value).__module__.partition(".")[0] in _IN_MEMORY


@cache
def input_names(operation: str) -> list[str]:
    definition = op_def_registry.get(operation)
    return [each.name for each in definition.input_arg] if definition else []


def slots_of(operation: str, inputs: Mapping[str, Any]) -> list[Slot]:
    return [slot for slots, _ in _groups(operation, inputs) for slot in slots]


def refused(operation: str, inputs: Mapping[str, Any]) -> tuple[list[Slot], tuple[Repair, ...]] | None:
    """The first inputs that must share a dtype and do not, or have one that is not allowed, and their remedies."""
    for slots, allowed in _groups(operation, inputs):
        if found := disagreement(slots, allowed):
            return found
    return None


def disagreement(slots: Sequence[Slot], allowed: Sequence[str] = ()) -> tuple[list[Slot], tuple[Repair, ...]] | None:
    typed = {dtype_of(slot.value) for slot in slots if is_typed(slot.value)}
    counted = [slot for slot in slots if is_typed(slot.value) or not _adapts(slot.value, typed)]
    present = list(dict.fromkeys(str(dtype_of(slot.value)) for slot in counted))
    accepted = [dtype for dtype in present if not allowed or dtype in allowed]
    if len(present) == len(accepted) < 2:
        return None
    targets = accepted or [dtype for dtype in _USUAL if dtype in allowed][:1] or list(allowed[:1])
    return counted, remedies_towards(counted, targets)


def remedies_towards(slots: Sequence[Slot], targets: Sequence[str]) -> tuple[Repair, ...]:
    """Of remedies that are as good, the rule takes the first: so widen, unless an operation can be asked for less."""
    is_chosen = any((link := tags.link_of(each.value)) and link.operation in _CHOOSE_THEIR_DTYPE for each in slots)
    ranked = sorted(targets, key=dtypes.breadth, reverse=not is_chosen)
    return all_towards([dtype_of(slot.value) for slot in slots], ranked)


def converted(value: Any, dtype: str) -> Any:
    if arrays.is_array(value):
        return value.astype(tf.as_dtype(dtype).as_numpy_dtype)
    return tf.cast(value, dtype) if is_typed(value) else tf.constant(np.asarray(value), dtype)


def _adapts(value: Any, typed: set[str | None]) -> bool:
    own = dtype_of(value)
    return bool(typed) and all(
        dtype == own
        or (own != "bool" and (dtypes.is_float(dtype or "") or dtypes.is_complex(dtype or "")))
        or (own == "int32" and dtypes.is_integer(dtype or ""))
        for dtype in typed
    )


def _groups(operation: str, inputs: Mapping[str, Any]) -> Iterator[tuple[list[Slot], list[str]]]:
    definition = op_def_registry.get(operation)
    if definition is None:
        return
    choices = {each.name: list(each.allowed_values.list.type) for each in definition.attr}
    groups: dict[str, tuple[list[Slot], list[str]]] = {}
    for argument in definition.input_arg:
        codes = [argument.type] if argument.type else choices.get(argument.type_attr, [])
        allowed = [tf.as_dtype(code).name for code in codes]
        given = inputs.get(argument.name)
        is_list = bool(argument.number_attr) and isinstance(given, (list, tuple))
        slots, _ = groups.setdefault(argument.type_attr or argument.name, ([], allowed))
        for item, value in enumerate(given) if is_list and given is not None else [(None, given)]:
            if not argument.type_list_attr and dtype_of(value) not in (None, *_OPAQUE):
                slots.append(Slot(argument.name, value, _role(argument.name, allowed), item))
    yield from groups.values()


def _role(name: str, allowed: Sequence[str]) -> Role:
    if list(allowed) == ["bool"]:
        return Role.MASK
    is_key = name not in ("x", "y") and bool(allowed) and all(map(dtypes.is_integer, allowed))
    return Role.INDEX if is_key else Role.DATA
