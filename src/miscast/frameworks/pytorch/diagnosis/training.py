"""What the optimizers and the backward pass around a call say about its tensors."""

from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from miscast.source.frames import Frame, live_frames, stored_attributes


def running_optimizer(frames: list[Frame]) -> Optimizer | None:
    """One of PyTorch's own, whose variables the user has never seen."""
    inside = frames[: next((depth for depth, frame in enumerate(frames) if frame.is_users), len(frames))]
    return next((each for frame in inside if isinstance(each := frame.variables.get("self"), Optimizer)), None)


def describe_within(optimizer: Optimizer, tensor: Tensor) -> str | None:
    for parameter, state in optimizer.state.items():
        if isinstance(state, dict) and (key := next((key for key, held in state.items() if held is tensor), None)):
            return f"the optimizer's state `{key}`"
        if isinstance(parameter, Tensor) and parameter.grad is tensor:
            return "the gradient"
    return None


def is_being_optimized(tensor: Tensor) -> bool:
    """Whether an optimizer that the user's running function can name updates this tensor."""
    frame = next(frame for frame in live_frames() if frame.is_users)
    nearby: list[Any] = [*frame.variables.values(), *stored_attributes(frame.variables.get("self")).values()]
    optimizers = (each for each in nearby if issubclass(type(each), Optimizer))
    return any(held is tensor for each in optimizers for group in each.param_groups for held in group["params"])
