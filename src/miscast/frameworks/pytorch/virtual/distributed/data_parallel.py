"""The copies between GPUs that `DataParallel` is built on, which only the CUDA build has, and only for real GPUs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.common.patches import Patches


def install(patches: Patches) -> None:
    patches.set_all(
        torch._C,
        _broadcast=_broadcast,
        _broadcast_out=lambda tensor, outputs: [output.copy_(tensor) for output in outputs],
        _broadcast_coalesced=_broadcast_coalesced,
        _scatter=_scatter,
        _scatter_out=_scatter_out,
        _gather=_gather,
        _gather_out=lambda tensors, out, dim: out.copy_(_gather(tensors, dim, out.get_device())),
    )
    # Without NCCL, PyTorch sums the replicas' gradients with ordinary operators.
    patches.set(torch.cuda.nccl, "is_available", lambda tensors: False)


def _broadcast(tensor: Tensor, indices: Sequence[int]) -> list[Tensor]:
    return [tensor.to(f"cuda:{index}") for index in indices]


def _broadcast_coalesced(tensors: Sequence[Tensor], indices: Sequence[int], buffer_size: int) -> list[list[Tensor]]:
    if any(tensor.get_device() != indices[0] for tensor in tensors):
        raise RuntimeError(f"All tensors must be on devices[0]: {indices[0]}")
    return [[tensor.to(f"cuda:{index}") for tensor in tensors] for index in indices]


def _scatter(tensor: Tensor, indices: Sequence[int], sizes: Any, dim: int, streams: Any) -> list[Tensor]:
    chunks = tensor.split_with_sizes(sizes, dim) if sizes else tensor.chunk(len(indices), dim)
    return [chunk.to(f"cuda:{index}") for chunk, index in zip(chunks, indices, strict=False)]


def _scatter_out(tensor: Tensor, outputs: Sequence[Tensor], dim: int, streams: Any) -> list[Tensor]:
    chunks = tensor.split_with_sizes([output.size(dim) for output in outputs], dim)
    return [output.copy_(chunk) for output, chunk in zip(outputs, chunks, strict=True)]


def _gather(tensors: Sequence[Tensor], dim: int, destination: int | None) -> Tensor:
    device = "cuda" if destination is None else "cpu" if destination < 0 else f"cuda:{destination}"
    return torch.cat([tensor.to(device) for tensor in tensors], dim)
