"""Evidence from the traceback of an error that no hook saw."""

import ast
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.core.calls import Args, Kwargs, tensors_in
from miscast.frameworks.pytorch.core.observer import was_submitted
from miscast.frameworks.pytorch.diagnosis import (
    collation,
    facts,
    library_checks,
    lost_gradients,
    refused_generators,
    symptoms,
)
from miscast.frameworks.pytorch.diagnosis.call_operands import Slot, role_of, slots_of
from miscast.frameworks.pytorch.diagnosis.gather import facts_of, gather
from miscast.frameworks.pytorch.diagnosis.modules import parameters_of
from miscast.frameworks.pytorch.diagnosis.repairs import demanded_move
from miscast.model.evidence import ONLY_ONCE, Evidence
from miscast.model.facts import (
    AutocastUnsafe,
    DeviceFault,
    DtypeFault,
    Facts,
    NonLeaf,
    NotATensor,
    ObjectArray,
    ReplicaDevice,
    ShapeFault,
)
from miscast.model.methods import CONVERSIONS
from miscast.model.operands import Role
from miscast.model.origins import How
from miscast.source.frames import UNKNOWN, Frame, inside_libraries, stored_attributes, stored_items, traceback_frames
from miscast.source.syntax import callee_name

_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.MatMult: "matmul"}

Found = tuple[type[Facts], str, list[Slot]]


def examine(error: BaseException) -> Evidence | None:
    frames = traceback_frames(error.__traceback__)
    if not frames:
        return None
    with tags.unseen():
        if evidence := lost_gradients.behind(error, frames) or refused_generators.examine(error, frames):
            return evidence
        operation, args, kwargs, func = failed_call(frames[0])
        found = _not_a_tensor(error, frames[0], operation, args, kwargs) or _missing_gradient(error, frames[0])
        found = found or _refused_sample(error, frames) or _mismatch(error, frames, operation, args, kwargs, func)
        if found is None:
            return None if was_submitted(error) else library_checks.examine(error, frames)
    symptom, operation, slots = found
    if isinstance(error, AttributeError) and symptom is NotATensor:
        args = (error.obj,)  # from Python 3.12, a comprehension's variables are gone by now
    evidence = gather(
        facts_of(symptom, slots, frames), operation, slots, frames, args=args, kwargs=kwargs, message=str(error)
    )
    remedies = demanded_move(evidence, error) if symptom is DeviceFault else None
    return replace(evidence, no_retry=ONLY_ONCE, remedies=remedies)


def failed_call(frame: Frame) -> tuple[str, Args, Kwargs, Any]:
    """The innermost expression, with those of its arguments that can be looked up."""
    node = frame.code.node if frame.code else None
    if isinstance(node, ast.Call):
        args = [_look_up(frame, argument) for argument in node.args]
        kwargs = {given.arg: _look_up(frame, given.value) for given in node.keywords if given.arg}
        func, name = frame.look_up(node.func), callee_name(node) or ""
        if isinstance(node.func, ast.Attribute) and isinstance(owner := frame.look_up(node.func.value), Tensor):
            func, args = getattr(Tensor, name, UNKNOWN), [owner, *args]
        return name, tuple(args), kwargs, func
    if isinstance(node, ast.BinOp):
        return (
            _OPERATORS.get(type(node.op), "operator"),
            (frame.look_up(node.left), frame.look_up(node.right)),
            {},
            None,
        )
    if isinstance(node, ast.AugAssign):
        return "add_", (frame.look_up(node.target), frame.look_up(node.value)), {}, Tensor.add_
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store) and frame.code:
        assigned = frame.look_up(getattr(frame.code.parent_node, "value", node))
        return "__setitem__", (frame.look_up(node.value), _look_up(frame, node.slice), assigned), {}, Tensor.__setitem__
    if isinstance(node, ast.Subscript):
        return "__getitem__", (frame.look_up(node.value), _look_up(frame, node.slice)), {}, Tensor.__getitem__
    if isinstance(node, ast.Attribute):
        return node.attr, (frame.look_up(node.value),), {}, None
    return frame.function, (), {}, None


def _look_up(frame: Frame, node: ast.AST) -> Any:
    return (
        [frame.look_up(each) for each in node.elts] if isinstance(node, (ast.List, ast.Tuple)) else frame.look_up(node)
    )


def _not_a_tensor(error: BaseException, frame: Frame, operation: str, args: Args, kwargs: Kwargs) -> Found | None:
    if isinstance(error, AttributeError) and error.name and hasattr(Tensor, error.name):
        is_collection = isinstance(error.obj, (list, tuple, dict)) and error.name in (*CONVERSIONS, "detach")
        is_text = isinstance(error.obj, str) and error.name in ("to", "cuda")
        if facts.is_array(error.obj) or is_collection or is_text:
            return NotATensor, error.name, [Slot(error.obj, "self")]
    elif isinstance(error, TypeError) and (reading := symptoms.reading_of(error)) and reading.fault == "not-a-tensor":
        given = [*(args[::2] if operation == "__setitem__" else args), *kwargs.values()]  # an array may be the index
        arrays = [each for value in given for each in (value, *stored_items(value).values()) if facts.is_array(each)]
        if arrays:
            return NotATensor, operation, [Slot(arrays[0], "input"), *_slots(operation, "other", given)[:1]]
    elif isinstance(error, TypeError) and operation == "size" and frame.code and isinstance(frame.code.node, ast.Call):
        owner = frame.look_up(getattr(frame.code.node.func, "value", frame.code.node))
        if facts.is_array(owner):
            return NotATensor, operation, [Slot(owner, "self")]
    return None


def _refused_sample(error: BaseException, frames: list[Frame]) -> Found | None:
    """Something in a sample, such as an image or None, of which a loader can make no batch."""
    batch = collation.running_in(frames) if isinstance(error, TypeError) else None
    if batch is None or not batch.field:
        return None
    strays = [each for each in batch.field if not (isinstance(each, Tensor | int | float) or facts.is_array(each))]
    return (NotATensor, "default_collate", [Slot(strays[0], "batch")]) if strays else None


def _missing_gradient(error: BaseException, frame: Frame) -> Found | None:
    """`w.grad` is None because `w` is the moved copy of a leaf, and no leaf itself."""
    if "NoneType" not in str(error) or frame.code is None:
        return None
    for code in frame.code.statement.walk():
        if isinstance(code.node, ast.Attribute) and code.node.attr == "grad":
            owner = frame.look_up(code.node.value)
            chain = tags.link_of(owner) if isinstance(owner, Tensor) and not owner.is_leaf else None
            if chain is not None and chain.how in (How.MOVED, How.CAST):
                return (
                    NonLeaf,
                    "grad",
                    [Slot(owner, "input", description=f"`{code.at(code.node.value).text}`")],
                )
    return None


def _mismatch(
    error: BaseException, frames: list[Frame], operation: str, args: Args, kwargs: Kwargs, func: Any
) -> Found | None:
    symptom, frame = symptoms.symptom_of(error), frames[0]
    is_raised_here = frame.code is None or isinstance(frame.code.node, (ast.Raise, ast.Assert))
    if symptom is None or (is_raised_here and frame.package != "torch"):
        return None  # a program's own checks are its own business
    is_generic = symptom in (DeviceFault, DtypeFault, ShapeFault)
    if is_generic and (was_submitted(error) or not symptoms.is_confirmed(symptom, error)):
        return None
    if symptom is NonLeaf:
        moved = [each for each in frame.variables.values() if isinstance(each, Tensor) and not each.is_leaf]
        assigned = [each] if isinstance(each := frame.variables.get("value"), Tensor) else []
        return symptom, frame.function, [Slot(tensor, "value") for tensor in (assigned or moved)[:1]]
    if symptom is ObjectArray:
        arrays = [
            value for value in (*args, *frame.variables.values()) if facts.is_array(value) and value.dtype == object
        ]
        return symptom, operation, [Slot(array, "data") for array in arrays[:1]]
    if symptom in (ReplicaDevice, AutocastUnsafe):
        return symptom, operation, _weights_in(frames)
    if is_raised_here:
        slots = checked_by(frame)
    elif callable(func):
        slots = slots_of(func, args, kwargs)
    else:
        slots = _slots(operation, "input", args)
    return (symptom, operation, slots) if slots or not is_generic else None


def _weights_in(frames: list[Frame]) -> list[Slot]:
    """A weight for each device and dtype, from the first model or optimizer that PyTorch's frames were given."""
    for frame in inside_libraries(frames):
        for value in frame.arguments()[1].values():
            weights: list[Tensor] = []
            if isinstance(value, Module):
                weights = [*parameters_of(value), *value.buffers()]
            elif isinstance(value, torch.optim.Optimizer):
                weights = [weight for group in value.param_groups for weight in group["params"]]
            if kinds := {(tags.device_of(weight), weight.dtype): weight for weight in reversed(weights)}:
                return [Slot(weight, "weight", Role.WEIGHT) for weight in kinds.values()]
    return []


def checked_by(frame: Frame) -> list[Slot]:
    """The tensors that a check in PyTorch's Python code was looking at."""
    named = frame.arguments()[1]
    slots = [slot for name, value in named.items() for slot in _slots(frame.function, name, [value])]
    owner = named.get("self")
    if isinstance(owner, Module) and stored_attributes(owner):
        slots += [Slot(weight, "weight", Role.WEIGHT) for weight in parameters_of(owner)[:1]]
    return slots


def _slots(operation: str, parameter: str, values: Iterable[Any]) -> list[Slot]:
    return [Slot(tensor, parameter, role_of(operation, parameter, tensor)) for tensor in tensors_in(values)]
