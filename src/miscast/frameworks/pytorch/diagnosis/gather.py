"""Builds evidence from a call's tensors and the frames around it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor
from torch.nn import Module, Parameter
from torch.optim import Optimizer

from miscast.frameworks.common.callsites import Callsite, Vocabulary, callsite_of
from miscast.frameworks.common.evidence_cache import DISCARDED
from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.core.calls import Args, Kwargs
from miscast.frameworks.pytorch.diagnosis import collation, facts, modules
from miscast.frameworks.pytorch.diagnosis.call_operands import Slot
from miscast.frameworks.pytorch.diagnosis.holders import Models
from miscast.frameworks.pytorch.diagnosis.scopes import scopes_of
from miscast.model.evidence import Evidence
from miscast.model.facts import Facts, NotATensor, ObjectArray, ShapeFault
from miscast.model.operands import Operand, Role
from miscast.source.frames import Frame, inside_libraries, stored_items, user_stack

_STATE = "the optimizer's state"


def _layer_path(model: Module, tensor: Any) -> str | None:
    for path, layer in model.named_modules():
        if any(own is tensor for own in modules.own_parameters(layer)):
            return str(path)
        for name, own in layer.named_buffers(recurse=False):
            if own is tensor:
                return f"{path}.{name}"
    return None


_VOCABULARY = Vocabulary(
    is_tensor=lambda value: issubclass(type(value), Tensor),
    is_layer=lambda value: issubclass(type(value), Module),
    history_of=tags.link_of,
    layer_path=_layer_path,
    plumbing=("torch.overrides", "torch._jit_internal", "torch._tensor", "torch.utils._device"),
)


def gather(
    found: Facts,
    operation: str,
    slots: list[Slot],
    frames: list[Frame],
    *,
    args: Args = (),
    kwargs: Kwargs | None = None,
    originals: Mapping[object, Any] | None = None,
    message: str | None = None,
) -> Evidence:
    with tags.unseen():
        models, callsite = Models(frames), callsite_of(frames, operation, args, kwargs or {}, _VOCABULARY)
        batch = collation.running_in(frames)
        operands: list[Operand] = []
        for slot in slots:
            description = slot.description or _within_an_optimizer(slot.value, frames)
            described = replace(slot, description=description or (batch.name_of(slot.value) if batch else None))
            operand = _operand(described, models, callsite, operands)
            operand = replace(operand, is_optimizer_state=(description or "").startswith(_STATE))
            # The dataset's expression may be an array, which a tensor's edit would not fit.
            may_be_edited = isinstance(slot.value, Tensor) and not isinstance(found, ShapeFault)
            if batch and not may_be_edited and (returned := batch.returned_as(slot.value)):
                operand = replace(operand, span=returned, is_span_exact=True)
            if operand.span is None and not operand.description and originals and slot.address in originals:
                operand = callsite.locate(operand, originals[slot.address], operands)  # the frames hold no stand-in
            operands.append(operand)
        files = {span.file for operand in operands for step in operand.history for span in step.stack}
        return Evidence(
            found,
            operation,
            user_stack(frames),
            tuple(operands),
            message=message,
            is_direct=callsite.is_direct,
            is_collating=batch is not None,
            layer=_running_layer(frames, models),
            scopes=scopes_of(frames, models, files),
        )


def _operand(slot: Slot, models: Models, callsite: Callsite, earlier: list[Operand]) -> Operand:
    value: Any = slot.value
    operand = replace(facts.describe(value, slot.parameter, slot.role), description=slot.description)
    if isinstance(value, Tensor):
        holder = models.holder_of(value)
        is_view_of_weight = holder is not None and holder.kind == "parameter" and isinstance(value._base, Parameter)
        role = Role.WEIGHT if is_view_of_weight and operand.role is Role.DATA else operand.role
        operand = replace(operand, holder=holder, role=role, discarded=DISCARDED.get(tags.link_of(value)))
    return operand if slot.description else callsite.locate(operand, value, earlier)


def _within_an_optimizer(tensor: Any, frames: list[Frame]) -> str | None:
    """What the tensor is to one of PyTorch's own optimizers, whose variables the user has never seen."""
    inside = (frame.variables.get("self") for frame in inside_libraries(frames))
    optimizer = next((each for each in inside if isinstance(each, Optimizer)), None)
    for parameter, state in optimizer.state.items() if optimizer is not None and isinstance(tensor, Tensor) else ():
        if isinstance(state, dict) and (key := next((key for key, held in state.items() if held is tensor), None)):
            return f"{_STATE} `{key}`"
        if isinstance(parameter, Tensor) and parameter.grad is tensor:
            return "the gradient"
    return None


def facts_of(symptom: type[Facts], slots: list[Slot], frames: list[Frame]) -> Facts:
    """The facts of a call that failed. Only a value that is no tensor adds any."""
    if symptom not in (NotATensor, ObjectArray) or not slots:
        return symptom()
    value = slots[0].value
    if symptom is ObjectArray:
        return ObjectArray(facts.contents_of(value))
    mappings = (stored_items(each) for frame in frames[:2] if frame.is_users for each in frame.variables.values())
    keys = (key for items in mappings for key, item in items.items() if item is value and isinstance(key, str))
    return NotATensor(facts.contents_of(value), next(keys, None))


def _running_layer(frames: list[Frame], models: Models) -> str | None:
    layer = next((each for frame in frames if isinstance(each := frame.variables.get("self"), Module)), None)
    return None if layer is None else models.path_of(layer) or None
