"""A library's own refusal to draw on one device from a generator on another."""

import re
from dataclasses import replace

import torch
from torch.nn import Module

from miscast.frameworks.pytorch.diagnosis.call_operands import Slot
from miscast.frameworks.pytorch.diagnosis.gather import gather
from miscast.frameworks.pytorch.diagnosis.modules import parameters_of
from miscast.model.evidence import ONLY_ONCE, Evidence
from miscast.model.facts import GeneratorDevice
from miscast.model.operands import Role
from miscast.source.frames import Frame, inside_libraries, stored_attributes, stored_items


def examine(error: BaseException, frames: list[Frame]) -> Evidence | None:
    """Call this with the function mode off. The operands are a weight of each model that the library was running."""
    check, message = frames[0], str(error)
    if check.is_users or not check.is_at_a_check or "generator" not in message.lower():
        return None
    held = (each for value in check.variables.values() for each in (value, *stored_items(value).values()))
    generator = next((each for each in held if isinstance(each, torch.Generator)), None)
    kinds = set(re.findall(r"\b(?:cpu|cuda|mps)\b", message))
    if generator is None or len(others := kinds - {generator.device.type}) != 1 or len(kinds) != 2:
        return None
    owners = [frame.variables.get("self") for frame in inside_libraries(frames)]
    owner = next((each for each in reversed(owners) if each is not None), None)
    parts = [owner] if isinstance(owner, Module) else stored_attributes(owner).values()
    weights = [weight for part in parts if isinstance(part, Module) for weight in parameters_of(part)[:1]]
    slots = [Slot(weight, "weight", Role.WEIGHT) for weight in weights if hasattr(type(owner), "to")]
    found = GeneratorDevice((others.pop(), generator.device.type))
    return replace(gather(found, check.function, slots, frames, message=message), no_retry=ONLY_ONCE)
