"""Flex attention, which a GPU compiles into one kernel. Run eagerly it would compute every score, past the layer."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.common import active
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.calls import Function
from miscast.frameworks.pytorch.core.values import HOLLOW, are_known, set_state
from miscast.frameworks.pytorch.dry import limits
from miscast.frameworks.pytorch.dry.disclosure import Disclosure


def install(patches: Patches, disclosure: Disclosure) -> None:
    patches.when_imported(
        "torch._higher_order_ops.flex_attention",
        lambda module: patches.wrap(module.FlexAttentionHOP, "__call__", partial(_attend, disclosure)),
    )


def _attend(disclosure: Disclosure, original: Function, operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    query, key, value = args[:3]
    if query.shape[:-1].numel() * key.shape[-2] <= limits.FLOATS and all(map(are_known, args[:3])):
        return original(operator, *args, **kwargs)
    disclosure.values_are_made_up()
    active.host.unchecked("a dry run does not call the score function of `flex_attention`")
    return _Attention.apply(query, key, value)  # type: ignore[no-untyped-call]


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
        rows, is_square = query.shape[:-1], query.shape[-1] == value.shape[-1]
        output = torch.empty_like(query) if is_square else query.new_empty(*rows, value.shape[-1])
        sums, maxima = (query.new_empty(rows, dtype=torch.float32) for _ in range(2))
        context.save_for_backward(query, key, value, output, sums)
        return _hollowed(output, sums, maxima)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        return _hollowed(*map(torch.empty_like, context.saved_tensors[:3]))


def _hollowed(*tensors: Tensor) -> tuple[Tensor, ...]:
    for tensor in tensors:
        set_state(tensor, HOLLOW)
    return tensors
