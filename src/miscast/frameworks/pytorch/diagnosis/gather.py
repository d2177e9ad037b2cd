"""Builds evidence from a call's tensors and the frames around it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from miscast.frameworks.common.callsites import Callsite, Vocabulary, callsite_of
from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.core.calls import Args, Kwargs
from miscast.frameworks.pytorch.diagnosis import facts, modules, training
from miscast.frameworks.pytorch.diagnosis.call_operands import Slot
from miscast.frameworks.pytorch.diagnosis.holders import Models
from miscast.frameworks.pytorch.diagnosis.scopes import scopes_of
from miscast.frameworks.pytorch.diagnosis.suspicions import DISCARDED
from miscast.model.evidence import Evidence, Symptom
from miscast.model.operands import Operand, Role
from miscast.source.frames import Frame, stored_items, user_stack


def _are_related(first: Tensor, second: Tensor) -> bool:
    chain = tags.link_of(first)
    return chain is not None and chain is tags.link_of(second)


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
    are_related=_are_related,
    layer_path=_layer_path,
    plumbing=("torch.overrides", "torch._jit_internal", "torch._tensor", "torch.utils._device"),
)


def gather(
    symptom: Symptom,
    operation: str,
    slots: list[Slot],
    frames: list[Frame],
    *,
    args: Args = (),
    kwargs: Kwargs | None = None,
    originals: Mapping[object, Any] | None = None,
    message: str | None = None,
    details: Mapping[str, str] | None = None,
) -> Evidence:
    with torch._C.DisableTorchFunction():
        models, callsite = Models(frames), callsite_of(frames, operation, args, kwargs or {}, _VOCABULARY)
        operands: list[Operand] = []
        for slot in slots:
            described = replace(slot, description=_description(slot, frames))
            operand = _operand(described, models, callsite, operands)
            if operand.span is None and not operand.description and originals and slot.address in originals:
                operand = callsite.locate(operand, originals[slot.address], operands)  # the frames hold no stand-in
            operands.append(operand)
        files = {span.file for operand in operands for step in operand.history for span in step.stack}
        return Evidence(
            symptom,
            operation,
            user_stack(frames),
            tuple(operands),
            message=message,
            is_direct=callsite.is_direct,
            layer=_running_layer(frames, models),
            scopes=scopes_of(frames, models, files),
            details={
                **_about_a_non_tensor(slots, frames),
                **_about_training(symptom, slots, frames),
                **(details or {}),
            },
        )


def _operand(slot: Slot, models: Models, callsite: Callsite, earlier: list[Operand]) -> Operand:
    value: Any = slot.value
    operand = replace(facts.describe(value, slot.parameter, slot.role), description=slot.description)
    if isinstance(value, Tensor):
        holder = models.holder_of(value)
        is_weight = (
            holder is not None
            and holder.kind == "parameter"
            and operand.role is Role.DATA
            and _is_view_of_weight(value)
        )
        role = Role.WEIGHT if is_weight else operand.role
        operand = replace(operand, holder=holder, role=role, discarded=DISCARDED.get(tags.link_of(value)))
    return operand if slot.description else callsite.locate(operand, value, earlier)


def _description(slot: Slot, frames: list[Frame]) -> str | None:
    if (
        slot.description is None
        and isinstance(slot.value, Tensor)
        and (optimizer := training.running_optimizer(frames))
    ):
        return training.describe_within(optimizer, slot.value)
    return slot.description


def _about_a_non_tensor(slots: list[Slot], frames: list[Frame]) -> dict[str, str]:
    if not slots or isinstance(value := slots[0].value, Tensor):
        return {}
    mappings = (stored_items(each) for frame in frames[:2] if frame.is_users for each in frame.variables.values())
    keys = [key for items in mappings for key, item in items.items() if item is value and isinstance(key, str)]
    return facts.contents_of(value) | ({"key": keys[0]} if keys else {})


def _about_training(symptom: Symptom, slots: list[Slot], frames: list[Frame]) -> dict[str, str]:
    caller = next((frame for frame in frames if frame.is_users), None) if symptom is Symptom.UNTRAINED else None
    return {"held by": "optimizer"} if caller and training.is_being_optimized(slots[0].value, caller) else {}


def _is_view_of_weight(tensor: Tensor) -> bool:
    return isinstance(tensor._base, torch.nn.Parameter)


def _running_layer(frames: list[Frame], models: Models) -> str | None:
    layer = next((each for frame in frames if isinstance(each := frame.variables.get("self"), Module)), None)
    return None if layer is None else models.path_of(layer) or None
