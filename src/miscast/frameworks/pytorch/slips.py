"""Notices slips that a converted operand would let through unseen. Installed only under `miscast fix`."""

import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.modules.module import register_module_module_registration_hook
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.weak import WeakIdKeyDictionary

from miscast.frameworks.common import fine_steps
from miscast.frameworks.common.patches import Function, Patches
from miscast.frameworks.common.recording import Recorder
from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.diagnosis.modules import parameters_of, record_of
from miscast.frameworks.pytorch.dry.limits import can_be_read
from miscast.model.origins import How
from miscast.model.places import Span
from miscast.model.results import Slip
from miscast.source.positions import stack_of
from miscast.source.sites import here

_TAKING_DATA = frozenset({"linear", "conv1d", "conv2d", "conv3d"})
_CALLS_READ, _ELEMENTS_READ = 8, 4096
_FEWEST_ACCEPTED = 2  # a single call may only probe the shapes
_OTHER_SCALE = 10


@dataclass
class _Inputs:
    """The mean magnitudes of what one layer was given."""

    accepted: list[float] = field(default_factory=list)
    repaired: dict[tuple[Span, ...], float] = field(default_factory=dict)


class Scales:
    """Data that a layer refuses, and that is on another scale than the data which it takes, has missed a step."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._inputs: Any = WeakIdKeyDictionary()

    def note(self, name: str, operands: list[Tensor], was_repaired: bool) -> None:
        if name not in _TAKING_DATA or len(operands) < 2 or not isinstance(operands[1], Parameter):
            return
        inputs = self._inputs.setdefault(operands[1], _Inputs())
        if len(inputs.repaired if was_repaired else inputs.accepted) >= _CALLS_READ or not _is_data(operands[0]):
            return
        place = stack_of(here()) if was_repaired else ()
        if place in inputs.repaired or not (scale := _scale_of(operands[0])) > 0:
            return
        if was_repaired:
            inputs.repaired[place] = scale
        else:
            inputs.accepted.append(scale)
        if len(inputs.accepted) >= _FEWEST_ACCEPTED:
            self._compare(inputs)

    def _compare(self, inputs: _Inputs) -> None:
        low, high = min(inputs.accepted), max(inputs.accepted)
        for place, scale in inputs.repaired.items():
            if not low / _OTHER_SCALE < scale < high * _OTHER_SCALE:
                text = f"these values are about {scale:.3g} in size, and the layer's other inputs about {high:.3g}"
                self._recorder.write(Slip(text, place))


class SmallSteps:
    """Calls whose float64 inputs differ only in digits that float32 lacks, as in a finite difference, need them."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._inputs: dict[tuple[tuple[Span, ...], torch.Size], list[Tensor]] = {}

    def note(self, operand: Tensor, output: Tensor) -> None:
        """For a call that was repaired."""
        if (operand.dtype, output.dtype) != (torch.float64, torch.float32) or type(operand) not in tags.PLAIN_TYPES:
            return
        place = stack_of(here())[:1]
        earlier = self._inputs.setdefault((place, operand.shape), [])
        if len(earlier) >= _CALLS_READ or not can_be_read(operand):
            return
        with suppress(RuntimeError):  # sparse and batched tensors
            earlier.append(operand.detach().reshape(-1)[:_ELEMENTS_READ].clone())
            if fine_steps.are_lost(rows := torch.stack(earlier), rows.float()):
                self._recorder.write(Slip("its inputs differ only in digits which float32 lacks", place))


class LateLayers:
    """A layer that joins a model after its optimizer was built gets gradients, and is never trained."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._late: Any = WeakIdKeyDictionary()  # layers, each with the optimizers that its owner had by then

    def install(self, patches: Patches) -> None:
        patches.wrap(Optimizer, "add_param_group", self._add_group)
        patches.on_undo(register_module_module_registration_hook(self._join).remove)
        patches.on_undo(register_optimizer_step_post_hook(self._after_step).remove)

    def _add_group(self, original: Function, optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
        self._optimizers.add(optimizer)
        return original(optimizer, *args, **kwargs)

    def _join(self, owner: Module, name: str, layer: Module | None) -> None:
        if layer is not None and self._optimizers:
            own = set(map(id, parameters_of(owner)))
            if earlier := weakref.WeakSet(each for each in self._optimizers if own & _held_by(each)):
                self._late[layer] = earlier

    def _after_step(self, optimizer: Optimizer, *_: object) -> None:
        for layer in [layer for layer, earlier in self._late.items() if optimizer in earlier]:
            with tags.unseen():
                learning = {id(each) for each in parameters_of(layer) if each.grad is not None}
            del self._late[layer]
            if learning and not any(learning & _held_by(each) for each in self._optimizers):
                text = "the layer joined the model after the optimizer was built, and is never trained"
                self._recorder.write(Slip(text, stack_of(record_of(layer).built)[:1]))


def _held_by(optimizer: Optimizer) -> set[int]:
    return {id(each) for group in getattr(optimizer, "param_groups", ()) for each in group["params"]}


def _is_data(tensor: Tensor) -> bool:
    """What other layers compute changes its scale as they learn."""
    link = tags.link_of(tensor)
    while link is not None and link.how is not How.LAYER:
        link = link.parent
    return link is None and not tensor.requires_grad and type(tensor) in tags.PLAIN_TYPES and can_be_read(tensor)


def _scale_of(tensor: Tensor) -> float:
    try:
        numbers = tensor.reshape(-1)[:: tensor.numel() // _ELEMENTS_READ | 1]
        return numbers[numbers != 0].abs().float().mean().item()
    except RuntimeError:  # sparse and batched tensors
        return 0
