"""Builds evidence from the arrays of a call and the frames around it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile, takewhile
from typing import Any

import jax
import numpy as np

from miscast.frameworks.common.scopes import namespaces_of, scopes_of
from miscast.frameworks.jax import callsite, facts
from miscast.frameworks.jax.calls import Call, Slot
from miscast.frameworks.jax.history import History
from miscast.frameworks.jax.narrowing import Loss
from miscast.frameworks.jax.stacks import is_jax
from miscast.model import dtypes
from miscast.model.evidence import Evidence
from miscast.model.facts import DeviceFault, DtypeFault, Facts, Narrowed, ShapeFault, Truncated
from miscast.model.operands import Container, Operand, Role
from miscast.model.origins import How
from miscast.model.scopes import Variable
from miscast.source.files import code_at
from miscast.source.frames import Frame, live_frames, user_stack
from miscast.source.syntax import argument, callee_name

MAX_OPERANDS = 16
_WEIGHT_NAME = re.compile(r"param|weight|kernel|model|state|^w\d?$", re.IGNORECASE)
_QUOTED = re.compile(r"\x1b\[1m(.*?)\x1b\[0m", re.DOTALL)  # as Keras repeats the error of a layer
_PLAIN_NAMES = {"rewriting_take": "__getitem__", "scatter_update": ".at[...]", "operator_matmul": "__matmul__"}
_INITIALISERS = ("normal", "truncated_normal", "uniform")

_CONSTRUCTORS = ("array", "asarray")


class Scene:
    """The frames around one call of JAX's. `outside` begin at its caller."""

    def __init__(self, found: Facts, frames: list[Frame], outside: list[Frame]) -> None:
        self._found, self.outside = found, outside
        self._history = History(frames)
        self.graph = self._history.graph

    def describe(self, value: Any, parameter: str, role: Role = Role.DATA) -> Operand:
        dtype = facts.dtype_of(value)
        container: Container = "number" if facts.is_number(value) else "tensor"
        if isinstance(value, (np.ndarray, np.generic)) and value.dtype.name == dtype:
            container = "array"
        operand = Operand(parameter, dtype, facts.shape_of(value), facts.device_of(value), role, container)
        if isinstance(self._found, DeviceFault | ShapeFault):
            return operand
        return replace(operand, values=self.graph.values(value), is_whole=self.graph.is_whole(value))

    def with_history(self, operand: Operand, value: Any) -> Operand:
        if isinstance(self._found, DeviceFault):
            return replace(operand, history=self._history.of_device(value, operand) if operand.device else ())
        if isinstance(self._found, ShapeFault):
            return replace(operand, history=self._history.of_shape(value, operand))
        as_index = operand.role is Role.INDEX and dtypes.is_float(operand.dtype)
        return replace(operand, history=self._history.of_dtype(value, operand, as_index))

    def operands(self, call: Call, slots: Sequence[Slot]) -> tuple[Operand, ...]:
        site = callsite.callsite(self.outside, call.args, call.kwargs)
        operands: list[Operand] = []
        spread = max((facts.device_of(slot.value) or "").count(",") for slot in slots)
        for slot in slots:
            operand = self.describe(slot.value, slot.parameter, slot.role)
            operand = callsite.locate(site, operand, self.graph.aliases(slot.value), operands)
            operand = operand if operand.span or site.is_direct else callsite.guess(site, operand, operands)
            operand = self.with_history(operand, slot.value) if len(operands) < MAX_OPERANDS else operand
            if isinstance(self._found, DeviceFault) and spread:  # what is on the most devices stays there
                is_weight = (operand.device or "").count(",") == spread
            else:
                is_weight = self._is_weight(call, slot, operand)
            operands.append(replace(operand, role=Role.WEIGHT) if is_weight else operand)
        return tuple(operands)

    def evidence(
        self, operation: str, operands: tuple[Operand, ...], message: str | None = None, **more: Any
    ) -> Evidence:
        quoted = _QUOTED.search(message or "")
        return Evidence(
            self._found,
            callsite.operation_name(self.outside, _PLAIN_NAMES.get(operation, operation)),
            user_stack(self.outside),
            operands,
            message=quoted[1] if quoted else message,
            framework="jax",
            is_direct=bool(self.outside) and self.outside[0].is_users,
            scopes=scopes_of(namespaces_of(self.outside), _variables),
            **more,
        )

    def _is_weight(self, call: Call, slot: Slot, operand: Operand) -> bool:
        """JAX has no parameters of its own, so go by how the array is used, made and named."""
        if isinstance(self._found, DeviceFault):
            code = code_at(operand.span)
            return bool(_WEIGHT_NAME.search(slot.parameter) or (code and _WEIGHT_NAME.search(code.text)))
        if isinstance(self._found, DtypeFault) and call.name.startswith("conv") and slot.parameter == "rhs":
            is_learned = any(map(facts.is_differentiated, self.graph.aliases(slot.value))) or any(
                step.how is How.LAYER or step.operation in _INITIALISERS for step in operand.history
            )
            return operand.dtype in dtypes.HALF or (is_learned and operand.dtype == "float32")
        return False


def _variables(name: str, value: Any) -> Iterator[Variable]:
    kind = type(value)
    if name == "self" and isinstance(getattr(kind, "compute_dtype", None), property):  # a Keras layer
        yield Variable("self.compute_dtype", "dtype", dtype=str(value.compute_dtype))
    elif name.startswith("_"):
        return
    elif isinstance(value, jax.Array):
        yield Variable(name, "tensor", facts.device_of(value), facts.dtype_of(value))
    elif issubclass(kind, (jax.Device, jax.sharding.SingleDeviceSharding)) or _is_replicated(value):
        yield Variable(name, "device", facts.device_name(value))
    elif issubclass(kind, (np.dtype, type(jax.numpy.float32))):
        yield Variable(name, "dtype", dtype=np.dtype(value).name)


def _is_replicated(value: Any) -> bool:
    """Any other sharding would also split the array, along axes that it may not have."""
    if not issubclass(type(value), jax.sharding.NamedSharding):
        return False
    return isinstance(value.mesh, jax.sharding.Mesh) and bool(value.is_fully_replicated)


def narrowed(data: Any, loss: Loss) -> Evidence | None:
    """Evidence of a call that returned, and changed values on the way. So is that of `truncated`."""
    frames = live_frames()
    inside, outside = list(takewhile(is_jax, frames)), list(dropwhile(is_jax, frames))
    if any(".random" in frame.module or "prng" in frame.module for frame in inside):
        return None  # a seed is as good when it has wrapped
    call = outside[0].code if outside and outside[0].is_users else None
    asked = None
    if call is not None and callee_name(call.node) in _CONSTRUCTORS:
        asked = argument(call, "dtype", 1)
    is_implicit = loss.after == facts.canonical(loss.before)
    if asked is None and not is_implicit:
        return None  # a library chose this dtype, and 64-bit mode would not change that
    args = inside[-1].arguments()[0] if inside else [data]
    scene = Scene(Narrowed(loss.after, loss.example, facts.is_64_bit_mode()), frames, outside)
    operand = Operand("argument", loss.before, np.shape(data), container="array" if facts.is_array(data) else "tensor")
    operand = callsite.locate(callsite.callsite(outside, args, {}), operand, [data])
    return scene.evidence("array", (operand,))


def truncated(operation: str, args: tuple[Any, ...]) -> Evidence | None:
    frames = live_frames()
    outside = list(dropwhile(is_jax, frames))
    scene = Scene(Facts(), frames, outside)
    values = scene.graph.values(args[-1]) if outside and outside[0].is_users else None
    if values is None or values.fraction is None or not facts.is_array(args[0]):
        return None
    slots = [Slot(args[0], "array", Role.DESTINATION), Slot(args[-1], "values")]
    operands = scene.operands(Call(operation, truncated, args), slots)
    return replace(scene.evidence(operation, operands), facts=Truncated(values.fraction))
