"""The tensors that stand in for results that are not computed. Their values are harmless, and the same in every run."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.pytorch.core.calls import Args, Kwargs, argument
from miscast.frameworks.pytorch.core.tags import TensorBase
from miscast.frameworks.pytorch.core.values import HOLLOW, MADE_UP
from miscast.frameworks.pytorch.dry import limits, mappings
from miscast.frameworks.pytorch.dry.layouts import Layout

SELECTED = 16
"""How many elements of a hollow mask are taken to be set. Few, so that made-up sizes never exhaust the memory."""

_PAGE = 4096
_GOLDEN_RATIO = 0.6180339887498949
# For operators that return positions: where their `dim` is among the arguments, and its default.
_POSITIONS = {
    "argmax": (1, None), "argmin": (1, None), "max": (1, None), "min": (1, None), "median": (1, None),
    "nanmedian": (1, None), "mode": (1, -1), "sort": (1, -1), "cummax": (1, -1), "cummin": (1, -1), "topk": (2, -1),
    "kthvalue": (2, -1), "multinomial": (3, -1),
}  # fmt: skip
_storage = TensorBase.untyped_storage


def blank(layout: Layout, state: int) -> Tensor:
    """It reads as zeros."""
    if layout.nbytes > _PAGE:
        tensor = mappings.flat(layout.nbytes, layout.dtype)
    else:
        tensor = torch.zeros(layout.nbytes // layout.dtype.itemsize, dtype=layout.dtype)
    _storage(tensor)._miscast_values = state
    return tensor.as_strided_(layout.shape, layout.strides)


def make(layout: Layout, name: str, args: Args, kwargs: Kwargs) -> Tensor:
    dtype = layout.dtype
    if dtype is torch.bool and name not in ("all", "any"):  # no pattern suits both a check and a selection
        return blank(layout, HOLLOW)
    if layout.size > (limits.FILLED if dtype.is_floating_point or dtype.is_complex else limits.FLOATS):
        is_routing = dtype is torch.int64 and name in _POSITIONS and layout.size <= limits.INTEGERS
        if not is_routing:
            return blank(layout, HOLLOW)
    tensor = torch.empty_strided(layout.shape, layout.strides, dtype=dtype)
    fill(tensor, name, args, kwargs)
    _storage(tensor)._miscast_values = MADE_UP
    return tensor


def fill(tensor: Tensor, name: str, args: Args, kwargs: Kwargs) -> None:
    """Give a small tensor values that the operator could have returned."""
    size, dtype = tensor.numel(), tensor.dtype
    if not size:
        return
    if dtype.is_floating_point or dtype.is_complex:
        tensor.copy_(_noise()[:size].view(tensor.shape))
    elif dtype is torch.int64 and (length := _length_searched(name, args, kwargs, tensor)):
        # They go round, so that experts get even shares, from where no token is likely to be the one that ends a text.
        first = int(length * _GOLDEN_RATIO)
        tensor.copy_(torch.arange(first, first + size).remainder_(length).view(tensor.shape))
    elif name in ("sum", "count_nonzero"):
        tensor.fill_(min(SELECTED, args[0].numel() // size))
    else:
        tensor.fill_(name == "all")  # so that `assert x.all()` and `assert not x.any()` both hold


def tame(tensor: Tensor) -> None:
    """Arithmetic on stand-ins may give NaN or overflow, which a program would take for its own."""
    if tensor.dtype in (torch.float32, torch.float16, torch.bfloat16, torch.float64):
        tensor.nan_to_num_(0.5, 1.0, -torch.inf)


def _length_searched(name: str, args: Args, kwargs: Kwargs, result: Tensor) -> int:
    if name not in _POSITIONS or not args[0].dim():
        return 0
    position, default = _POSITIONS[name]
    dim: Any = argument(args, kwargs, position, "dim")
    dim = default if dim is None else dim
    if dim is None:
        return int(args[0].numel()) if name.startswith("arg") else 0
    return int(args[0].shape[dim]) if isinstance(dim, int) else 0


@cache
def _noise() -> Tensor:
    """Between 0.05 and 0.95: fit for a logarithm, a divisor or a probability. No random stream is drawn from."""
    steps = torch.arange(1, limits.FLOATS + 1, dtype=torch.float64)
    return steps.mul_(_GOLDEN_RATIO).frac_().mul_(0.9).add_(0.05).float()
