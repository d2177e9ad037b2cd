"""What an operator would return, according to its meta kernel, which computes nothing."""

import gc
import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor

from miscast.frameworks.pytorch.core.calls import Args, Kwargs, map_tensors
from miscast.frameworks.pytorch.dry.traits import Traits

_META = torch.device("meta")


class Layout(NamedTuple):
    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype
    size: int
    nbytes: int


class Written(NamedTuple):
    """A result that is one of the tensors that the operator writes."""

    position: int


class Results(NamedTuple):
    returned: Any  # as the operator returns it, with a `Layout` or a `Written` for each tensor
    new: tuple[Layout, ...]
    resized: tuple[tuple[int, Layout], ...]  # the written tensors that change their shape, by position


def layout_of(meta: Tensor) -> Layout:
    shape, strides = meta.shape, meta.stride()
    span = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True)) if meta.numel() else 0
    return Layout(shape, strides, meta.dtype, meta.numel(), span * meta.dtype.itemsize)


def dense(shape: tuple[int, ...], dtype: torch.dtype) -> Layout:
    return layout_of(torch.empty(shape, dtype=dtype, device=_META))


def results_of(operator: Any, traits: Traits, args: Args, kwargs: Kwargs) -> Results:
    """Raises whatever the meta kernel does."""
    before = [tensor.shape for tensor in traits.written_by(args, kwargs)]
    args, kwargs = _on_meta(args), {name: _on_meta(value) for name, value in kwargs.items()}
    if any(each.name == "device" and each.kwarg_only for each in operator._schema.arguments):
        kwargs["device"] = _META
    if kwargs.get("pin_memory"):
        kwargs["pin_memory"] = False
    written, new = traits.written_by(args, kwargs), []
    positions = {id(tensor): position for position, tensor in enumerate(written)}

    def describe(meta: Tensor) -> Layout | Written:
        if id(meta) in positions:
            return Written(positions[id(meta)])
        if meta.layout is not torch.strided or meta.is_quantized or meta.is_nested:
            raise NotImplementedError("the result is not dense")
        # A meta kernel that is written in terms of others may return a slice of what they returned.
        new.append(layout_of(meta if "strided" in traits.name else torch.empty_like(meta)))
        return new[-1]

    had_dynamo = "torch._dynamo" in sys.modules
    try:
        returned = operator(*args, **kwargs)
    except NotImplementedError:
        if traits.returns_new_tensors or traits.has_outs:
            raise
        returned = None if traits.returns_nothing else written[0]
    if not had_dynamo and "torch._dynamo" in sys.modules:
        gc.collect()  # its import leaves a cycle through the running frames, which would keep the program's tensors
    returned = map_tensors(describe, tuple(returned) if isinstance(returned, tuple) else returned)
    resized = tuple((at, layout_of(meta)) for at, meta in enumerate(written) if meta.shape != before[at])
    return Results(returned, tuple(new), resized)


def _on_meta(value: Any) -> Any:
    if isinstance(value, Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=_META)
    if type(value) in (list, tuple):
        return type(value)(map(_on_meta, value))
    return None if isinstance(value, torch.Generator) else value
