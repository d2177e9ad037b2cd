"""A recurrent layer of a dry run, as one call that keeps what cuDNN keeps. The CPU takes a dozen operators a step."""

from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.pytorch.core import dispatch
from miscast.frameworks.pytorch.core.calls import tensors_in
from miscast.frameworks.pytorch.core.values import MADE_UP, set_state, state_of
from miscast.frameworks.pytorch.dry import limits
from miscast.frameworks.pytorch.virtual.ops.autocast import lowered_dtype

aten: Any = torch.ops.aten
# The numbers in cuDNN's reserve for each unit and step. Those of the gated layers fit the sizes that
# https://github.com/pytorch/pytorch/issues/2895 reports, if its batch had 25,000 steps in all.
# The plain ones are taken to keep their one activation.
_KEPT = {aten.lstm: 5, aten.gru: 6, aten.rnn_tanh: 1, aten.rnn_relu: 1}
OPERATORS = [overload for packet in _KEPT for overload in (packet.input, packet.data)]


def as_on_cudnn(operator: Any, data: Tensor, *rest: Any) -> Any:
    """The first step is really taken, so it raises what the layer would and leads back to every weight."""
    is_packed = operator._overloadname == "data"
    states, _, _, layers, _, is_training, is_bidirectional, *is_batch_first = rest[is_packed:]
    states, directions = tensors_in((states,)), 1 + is_bidirectional
    if data.dim() != 3 - is_packed or not data.numel() or not torch.backends.cudnn.enabled or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return NotImplemented
    size = data.numel() // data.shape[-1] * directions * states[-1].shape[-1]
    if size <= limits.FLOATS and not any(map(state_of, tensors_in((data, *rest)))):
        return NotImplemented
    if is_packed:
        first = data[: int(rest[0][0])], rest[0][:1], *rest[1:]
    else:
        data = data.transpose(0, 1) if is_batch_first[0] else data
        first = data[:1], *rest[:-1], False
    reserved = size * (_KEPT[operator.overloadpacket] * layers + layers - 1) * lowered_dtype(data).itemsize
    output, *last = _AllSteps.apply(data, reserved * is_training, *dispatch.decomposed(operator, *first))  # type: ignore[no-untyped-call]
    return output.transpose(0, 1) if any(is_batch_first) else output, *last


class _AllSteps(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, data: Tensor, reserved: int, first: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
        results = first[:1].expand(len(data), *first.shape[1:]).clone(), *(state.clone() for state in states)
        for result in results:
            set_state(result, max(MADE_UP, state_of(result)))
        context.rows = len(first)
        context.save_for_backward(data, results[0], first.new_empty(reserved, dtype=torch.uint8))
        return results

    @staticmethod
    def backward(context: Any, output: Tensor, *states: Tensor) -> tuple[Tensor | None, ...]:
        _ = context.saved_tensors  # which raises if one was changed in place, as on CUDA
        return None, None, output[: context.rows], *states
