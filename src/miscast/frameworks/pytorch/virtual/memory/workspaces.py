"""The memory that CUDA's kernels take from the allocator for themselves, as PyTorch's source sizes it."""

import os
import re
import threading
from collections.abc import Callable
from typing import Any

from torch import Tensor

from miscast.frameworks.pytorch.core.calls import Args
from miscast.frameworks.pytorch.virtual.memory.allocator import round_up
from miscast.frameworks.pytorch.virtual.memory.ledger import Gpu, Ledger, Owner
from miscast.frameworks.pytorch.virtual.memory.origins import Origin, is_in_backward
from miscast.model.sizes import KIB, MIB

_FLOAT = 4


class Workspaces:
    def __init__(self, ledger: Ledger, capability: tuple[int, int]) -> None:
        self._ledger, self._capability = ledger, capability
        self._of_cublas: dict[tuple[str, int | None], Owner] = {}

    def are_used_by(self, operator: Any) -> bool:
        return operator._opname in _USERS

    def charge(self, gpu: Gpu, operator: Any, args: Args, origin: Origin) -> None:
        """For an operator whose results are allocated."""
        name = operator._opname
        handle = gpu.name, None if is_in_backward() else threading.get_ident()  # backward has a thread of its own
        if name in _CUBLAS and handle not in self._of_cublas:
            owner = Owner()
            self._ledger.charge(owner, gpu, self._cublas_size(), Origin(None, origin.phase), "other")
            self._of_cublas[handle] = owner
        owner = Owner()
        for size in _TEMPORARIES[name](*args) if name in _TEMPORARIES else ():
            if size:
                self._ledger.charge(owner, gpu, size, origin, "activations")

    def clear_cublas(self) -> None:
        self._of_cublas.clear()

    def _cublas_size(self) -> int:
        if chunks := re.findall(r":(\d{1,9}):(\d{1,9})", os.environ.get("CUBLAS_WORKSPACE_CONFIG", "")):
            return sum(int(size) * KIB * int(count) for size, count in chunks)
        return 32 * MIB if self._capability >= (9, 0) else 8 * MIB + 128 * KIB


def _copy_unless_contiguous(tensor: Tensor) -> int:
    return 0 if tensor.is_contiguous() else tensor.numel() * tensor.element_size()


def _softmax(*args: Any) -> list[int]:
    return [_copy_unless_contiguous(each) for each in args if isinstance(each, Tensor)]


def _safe_softmax(scores: Tensor, *_: Any) -> list[int]:
    return [scores.numel()]  # which of them are minus infinity


def _elementwise_loss(first: Tensor, second: Tensor, reduction: int = 1, *_: Any) -> list[int]:
    return [max(first.numel(), second.numel()) * first.element_size()] if reduction else []


def _flash_backward(gradient: Tensor, query: Tensor, key: Tensor, *_: Any) -> list[int]:
    """The query's gradient is summed in float32, and grouped keys and values get a gradient for each head."""
    batch, heads, length, width = query.shape
    rows = batch * heads * round_up(length, 128)
    ungrouped = 0 if key.size(1) == heads else batch * heads * key.size(2) * width * key.element_size()
    return [rows * _FLOAT, rows * round_up(width, 32) * _FLOAT, ungrouped, ungrouped]


def _efficient_backward(gradient: Tensor, query: Tensor, *_: Any) -> list[int]:
    batch, heads, length, width = query.shape
    return [batch * heads * length * _FLOAT, batch * heads * round_up(length, 64) * round_up(width, 64) * _FLOAT]


_CUBLAS = frozenset({"mm", "addmm", "bmm", "baddbmm", "addbmm", "mv", "addmv", "dot", "_addmm_activation"})
_TEMPORARIES: dict[str, Callable[..., list[int]]] = {
    **dict.fromkeys(("_softmax", "_log_softmax", "_softmax_backward_data", "_log_softmax_backward_data"), _softmax),
    **dict.fromkeys(("mse_loss", "smooth_l1_loss", "huber_loss"), _elementwise_loss),
    "_safe_softmax": _safe_softmax,
    "_scaled_dot_product_flash_attention_backward": _flash_backward,
    "_scaled_dot_product_efficient_attention_backward": _efficient_backward,
}
_USERS = _CUBLAS | _TEMPORARIES.keys()
