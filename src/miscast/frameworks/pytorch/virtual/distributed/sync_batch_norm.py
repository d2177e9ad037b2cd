"""The five CUDA-only kernels behind `SyncBatchNorm`, written with ordinary operators."""

import torch
from torch import Tensor

from miscast.frameworks.common.patches import Patches


def install(patches: Patches) -> None:
    patches.set_all(
        torch,
        batch_norm_stats=_statistics,
        batch_norm_gather_stats_with_counts=_gather_statistics,
        batch_norm_elemt=_normalise,
        batch_norm_backward_reduce=_reduce_gradient,
        batch_norm_backward_elemt=_input_gradient,
    )


def _statistics(input: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_widened(input), _other_dims(input), correction=0)
    return mean, (variance + eps).rsqrt()


def _gather_statistics(
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    counts = _widened(counts).unsqueeze(1)
    total = counts.sum()
    overall_mean = (mean * counts).sum(0) / total
    squares = ((invstd.pow(-2) - eps + (mean - overall_mean).square()) * counts).sum(0)
    if running_mean is not None:
        running_mean.mul_(1 - momentum).add_(overall_mean, alpha=momentum)
    if running_var is not None:
        running_var.mul_(1 - momentum).add_(squares / (total - 1), alpha=momentum)
    return overall_mean, (squares / total + eps).rsqrt()


def _normalise(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, invstd: Tensor, eps: float
) -> Tensor:
    scale = invstd if weight is None else invstd * weight
    output = (input - _per_channel(mean, input)) * _per_channel(scale, input)
    return (output if bias is None else output + _per_channel(bias, input)).to(input.dtype)


def _reduce_gradient(
    grad: Tensor, input: Tensor, mean: Tensor, invstd: Tensor, weight: Tensor | None, *needed: bool
) -> tuple[Tensor, ...]:
    sum_dy = _widened(grad).sum(_other_dims(input))
    sum_dy_xmu = (grad * (input - _per_channel(mean, input))).sum(_other_dims(input))
    dtype = (mean if weight is None else weight).dtype
    return sum_dy, sum_dy_xmu, (sum_dy_xmu * invstd).to(dtype), sum_dy.to(dtype, copy=True)


def _input_gradient(
    grad: Tensor,
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    sum_dy: Tensor,
    sum_dy_xmu: Tensor,
    count: Tensor,
) -> Tensor:
    total = count.sum()
    projection = (input - _per_channel(mean, input)) * _per_channel(invstd.square() * sum_dy_xmu / total, input)
    scale = invstd if weight is None else invstd * weight
    return ((grad - _per_channel(sum_dy / total, input) - projection) * _per_channel(scale, input)).to(input.dtype)


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _other_dims(input: Tensor) -> list[int]:
    return [0, *range(2, input.dim())]


def _per_channel(values: Tensor, input: Tensor) -> Tensor:
    return values.view(-1, *[1] * (input.dim() - 2))
