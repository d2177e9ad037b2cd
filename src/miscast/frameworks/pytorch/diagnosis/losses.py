"""Losses that accept two dtypes going forward, and fail only in `backward`, far from the line at fault."""

import threading
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.common import active, guard
from miscast.frameworks.pytorch.core.backend import Backend
from miscast.frameworks.pytorch.core.calls import Args, Function, Handler, Kwargs, name_of
from miscast.frameworks.pytorch.core.tags import unseen
from miscast.frameworks.pytorch.intercept.moves import convert
from miscast.model.evidence import ONLY_ONCE, Evidence
from miscast.source.sites import Site, here_with_callers

Suspect = tuple[Evidence, Exception]


_backward = threading.local()
_suspects: dict[tuple[Site | None, Function, torch.dtype, torch.dtype], Suspect | None] = {}
forget = _suspects.clear


def failing_in_backward() -> Evidence | None:
    """The evidence of the loss whose gradient the backward pass was computing when it failed."""
    entered: Evidence | None = vars(_backward).pop("entered", None)
    return entered


def watching(backend: Backend, handler: Handler) -> Handler:
    def observe(func: Function, args: Args, kwargs: Kwargs) -> Any:
        result = handler(func, args, kwargs)
        if len(args) < 2 or args[0].dtype is args[1].dtype or not result.requires_grad or guard.state.busy:
            return result
        key = (here_with_callers(), func, args[0].dtype, args[1].dtype)
        with guard.investigating():
            if key not in _suspects:
                _suspects[key] = _rehearse(handler, func, args, kwargs)
        suspect = _suspects.get(key)
        return result if suspect is None else _marked(backend, result, suspect, handler, func, args, kwargs)

    return observe


def _rehearse(handler: Handler, func: Function, args: Args, kwargs: Kwargs) -> Suspect | None:
    from miscast.frameworks.pytorch.diagnosis import call_operands, experiments, facts, symptoms
    from miscast.frameworks.pytorch.diagnosis.gather import gather
    from miscast.model.facts import DtypeFault
    from miscast.model.verdicts import Conversion, Repair
    from miscast.source.frames import live_frames

    found = call_operands.slots_of(func, args, kwargs)
    try:
        # Under the hooks of a checkpoint, this backward pass would run the program's function again.
        unhooked = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved)
        with experiments.untouched(args, kwargs), unseen(), unhooked:
            copies = {slot: slot.value.detach().requires_grad_(slot.value.requires_grad) for slot in found}
            loss = handler(func, *call_operands.with_values(args, kwargs, copies))
            loss.sum().backward()
    except RuntimeError as error:
        if symptoms.symptom_of(error) is DtypeFault:
            fault = DtypeFault(fails_in_backward=True)
            evidence = gather(fault, name_of(func), found, live_frames(), args=args, message=str(error))
            target = 1 if args[0].requires_grad else 0  # programs often pass the prediction second
            remedy = Repair((Conversion(target, facts.dtype_name(args[1 - target].dtype)),))
            return replace(evidence, remedies=(remedy,)), RuntimeError(str(error))
    return None


def _marked(
    backend: Backend, loss: Tensor, suspect: Suspect, handler: Handler, func: Function, args: Args, kwargs: Kwargs
) -> Tensor:
    """Nothing is a fault until the gradient is asked for, and a backward pass cannot be run twice."""
    evidence, error = suspect
    if not active.host.settings.keep_going:
        loss.register_hook(lambda _: setattr(_backward, "entered", replace(evidence, no_retry=ONLY_ONCE)))  # type: ignore[no-untyped-call]
        return loss
    converted = list(args)
    for conversion in evidence.remedies[0].conversions if evidence.remedies else ():
        converted[conversion.operand] = convert(backend, args[conversion.operand], conversion.dtype, conversion.device)
    repaired = handler(func, tuple(converted), kwargs)

    def submit(_: Tensor) -> None:
        if active.host.judge(evidence, error) is None:
            raise RuntimeError(str(error))

    repaired.register_hook(submit)
    marked: Tensor = convert(backend, repaired, str(loss.dtype).removeprefix("torch."))
    return marked
