"""A library's own check of a dtype or a device, read from the condition that raised. No code of its is run."""

import ast
import re
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.diagnosis.call_operands import Slot, role_of
from miscast.frameworks.pytorch.diagnosis.facts import dtype_name
from miscast.frameworks.pytorch.diagnosis.gather import gather
from miscast.model.evidence import ONLY_ONCE, Evidence
from miscast.model.facts import DeviceFault, DtypeFault, Facts
from miscast.model.verdicts import Conversion, Repair
from miscast.source import conditions
from miscast.source.frames import UNKNOWN, Frame
from miscast.source.handlers import Fate, fate_of
from miscast.source.syntax import arguments, callee_name

_ABOUT_EITHER = re.compile(r"(?i)d?type|float|\bint|long|half|bool|device|cuda|[cg]pu")
_OF_A_DEVICE = ("device", "is_cuda", "is_cpu")
_OF_A_DTYPE = ("dtype", "is_floating_point", "is_complex")
_CANDIDATES = ("float32", "float64", "float16", "bfloat16", "int64", "int32", "uint8", "bool", "complex64")


class _Reader:
    """Evaluates what a condition asks of tensors, as they are or as one would be after a conversion."""

    def __init__(self, frame: Frame, changed: Tensor | None = None, to: Any = None) -> None:
        self._frame, self._changed, self._to = frame, changed, to
        self.read: list[tuple[str, Tensor, bool]] = []  # names and tensors, and whether their device was asked for

    def truth(self, node: ast.expr) -> bool | None:
        before = len(self.read)
        value = self._value(node)
        return value if type(value) is bool and len(self.read) > before else None

    def _value(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Compare):
            sides = [self._value(side) for side in (node.left, *node.comparators)]
            results = [_compared(*each) for each in zip(sides, node.ops, sides[1:], strict=False)]
            return UNKNOWN if UNKNOWN in results else all(results)
        if isinstance(node, ast.Tuple | ast.List | ast.Set):
            return [self._value(each) for each in node.elts]
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and not node.keywords:
            owner = node.args[0] if node.args else node.func.value  # `torch.is_complex(x)` or `x.is_complex()`
            return self._attribute(owner, node.func.attr) if node.func.attr in _OF_A_DTYPE[1:] else UNKNOWN
        if isinstance(node, ast.Attribute) and (found := self._attribute(node.value, node.attr)) is not UNKNOWN:
            return found
        return self._frame.look_up(node)

    def _attribute(self, owner: ast.expr, name: str) -> Any:
        held = self._value(owner)
        if isinstance(held, torch.dtype | torch.device) and name in ("type", *_OF_A_DTYPE[1:]):
            return getattr(held, name, UNKNOWN)
        if not isinstance(held, Tensor) or name not in (*_OF_A_DEVICE, *_OF_A_DTYPE):
            return UNKNOWN
        self.read.append((getattr(owner, "id", getattr(owner, "attr", "input")), held, name in _OF_A_DEVICE))
        to = self._to if held is self._changed else None
        if name in _OF_A_DTYPE:
            dtype = to if isinstance(to, torch.dtype) else held.dtype
            return dtype if name == "dtype" else getattr(dtype, name)
        if (device := to if isinstance(to, str) else tags.device_of(held)) is None:
            return UNKNOWN
        return torch.device(device) if name == "device" else device.startswith(name.removeprefix("is_"))


def _compared(left: Any, operator: ast.cmpop, right: Any) -> Any:
    is_membership = isinstance(operator, ast.In | ast.NotIn)
    if is_membership != isinstance(right, list | tuple | set | frozenset | dict):
        return UNKNOWN
    options = list(right) if is_membership else [right]
    if not all(isinstance(each, torch.dtype | torch.device | str) for each in (left, *options)):
        return UNKNOWN
    return (left in options) == isinstance(operator, ast.In | ast.Eq | ast.Is)


def examine(error: BaseException, frames: list[Frame]) -> Evidence | None:
    """Call this with the function mode off."""
    if fate_of(type(error), frames) is Fate.DROPPED:  # it is only the context of another
        return None
    trusts_context = bool(_ABOUT_EITHER.search(str(error)))
    for frame, guards in _checks(frames):
        deciding = partial(conditions.deciding, trusts_context=trusts_context)
        parts = [part for test, truth in guards for part in deciding(test, truth, _Reader(frame).truth)]
        if parts:
            return _evidence(frame, parts, frames, str(error))
    return None


def _checks(frames: list[Frame]) -> list[tuple[Frame, list[tuple[ast.expr, bool]]]]:
    """The failed check, and then the call of it, if it is a helper that takes a condition, as `torch._check` does."""
    failed = frames[0].code
    if frames[0].is_users or failed is None or not frames[0].is_at_a_check:
        return []
    found = [(frames[0], conditions.guards_of(failed))]
    for frame in frames[1:3]:
        call = frame.code
        if frame.is_users or call is None or not re.search("(?i)check|assert", callee_name(call.node) or ""):
            break
        found += [(frame, [(given.node, False)]) for given in arguments(call)[:1] if isinstance(given.node, ast.expr)]
    return found


def _evidence(frame: Frame, parts: list[ast.expr], frames: list[Frame], message: str) -> Evidence | None:
    reader = _Reader(frame)
    truths = [reader.truth(part) for part in parts]
    is_device = reader.read[-1][2]
    named = {id(tensor): (name, tensor) for name, tensor, of_device in reader.read if of_device == is_device}
    entry = next(each for each, outer in zip(frames, [*frames[1:], None], strict=True) if not outer or outer.is_users)
    owner = entry.variables.get("self")
    operation = type(owner).__name__ if isinstance(owner, torch.nn.Module) else entry.function
    slots = [Slot(tensor, name, role_of(operation, name, tensor)) for name, tensor in named.values()]

    def passes(tensor: Tensor, to: Any) -> bool:
        return any(_Reader(frame, tensor, to).truth(part) is (not was) for part, was in zip(parts, truths, strict=True))

    found: Facts
    if is_device:
        gpus = [f"cuda:{torch.cuda.current_device()}"] if torch.cuda.is_available() else []
        is_clash = len({tags.device_of(slot.value) for slot in slots}) > 1
        found, targets = DeviceFault(), [] if is_clash else [*gpus, "cpu"]
        conversions = [Conversion(at, device=to) for at, s in enumerate(slots) for to in targets if passes(s.value, to)]
    else:
        found = DtypeFault(demand=f"the check is `{frame.package}`'s own, in `{frame.function}`")
        conversions = [
            Conversion(at, dtype_name(to))
            for at, slot in enumerate(slots)
            for to in (getattr(torch, name) for name in _CANDIDATES)
            if passes(slot.value, to)
        ]
    evidence = gather(found, operation, slots, frames, message=message)
    return replace(evidence, remedies=tuple(Repair((each,)) for each in conversions), no_retry=ONLY_ONCE)
