"""Evidence of a call that returned, and changed values on the way."""

from dataclasses import replace
from itertools import dropwhile, takewhile
from typing import Any

import numpy as np

from miscast.frameworks.jax import callsite, facts
from miscast.frameworks.jax.calls import Call, Slot
from miscast.frameworks.jax.gather import Scene
from miscast.frameworks.jax.narrowing import Loss
from miscast.frameworks.jax.stacks import is_jax
from miscast.model.evidence import Evidence
from miscast.model.facts import Facts, Narrowed, Truncated
from miscast.model.operands import Operand, Role
from miscast.source.frames import live_frames
from miscast.source.syntax import argument, callee_name

_CONSTRUCTORS = ("array", "asarray")


def narrowed(data: Any, loss: Loss) -> Evidence | None:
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
