"""The checks that a kernel would have made and its meta kernel does not. Each raises the CPU kernel's own error."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.pytorch.core.calls import Args, Kwargs, map_tensors, tensors_in
from miscast.frameworks.pytorch.core.values import are_known
from miscast.frameworks.pytorch.dry import limits
from miscast.frameworks.pytorch.dry.traits import Traits

_ABOUT_DTYPES = re.compile(
    r"type|not implemented for|[Bb]ool|floating.point|[Ii]nte(ger|gral)|complex|Long|Half|Float|Double"
)
_NO_KERNEL = "Could not run"
_SIZE_ARGUMENT = re.compile(
    r"(.*_)?(size|sizes|shape|groups?|repeats)|[kNCnm]|HxW|num_\w+|n_\w+|pad|padding|stride|dilation|bins|minlength"
    r"|\w+_factor|steps"
)
_UNCHECKED_INSIDE = re.compile(r"(?<!loss)(?<!entropy)_backward|^_fft|rnn|^_?linalg_(lu|ldl)|^lu_|^(arange|range)$")
_FLOAT32_MAX = torch.finfo(torch.float32).max


def check_dtypes(operator: Any, traits: Traits, args: Args, kwargs: Kwargs) -> None:
    """Call the kernel on operands of one element, and keep its error if that is about dtypes."""
    values = (*args, *kwargs.values())
    dtypes = {tensor.dtype for tensor in tensors_in(values)} | {each for each in values if type(each) is torch.dtype}
    overflows = any(type(each) is float and abs(each) > _FLOAT32_MAX for each in values)
    is_usual = dtypes <= {torch.float32} and not overflows and not _takes_indices(operator)
    if is_usual or operator.namespace != "aten" or _UNCHECKED_INSIDE.search(traits.name):
        return
    names = [each.name for each in operator._schema.arguments]
    try:
        operator(
            *(_shrunk(name, value) for name, value in zip(names, args, strict=False)),
            **{name: _shrunk(name, value) for name, value in kwargs.items()},
        )
    except Exception as error:
        if _ABOUT_DTYPES.search(str(error)) and _NO_KERNEL not in str(error):
            raise


def _takes_indices(operator: Any) -> bool:
    return any(re.search("ind(ex|ices)|target|mask|condition", each.name) for each in operator._schema.arguments)


def _shrunk(name: str, value: Any) -> Any:
    if isinstance(value, Tensor):
        shape = [min(length, 1) for length in value.shape]
        return (torch.ones if value.is_floating_point() else torch.zeros)(shape, dtype=value.dtype)
    if type(value) in (list, tuple):
        return [_shrunk(name, each) for each in value]
    if type(value) is int and _SIZE_ARGUMENT.fullmatch(name):
        return 0 if name.startswith("pad") else min(value, 1)
    return value


Bound = tuple[Tensor, float, float]
"""A tensor, with the lowest and the highest value that it may hold."""


def _along_dim(args: Args) -> Iterator[Bound]:
    yield args[2], 0, (args[0].shape[args[1]] if args[0].dim() else 1) - 1


def _along_dim_from_either_end(args: Args) -> Iterator[Bound]:
    for index, _, last in _along_dim(args):
        yield index, -last - 1, last


def _rows(args: Args) -> Iterator[Bound]:
    yield args[1], 0, args[0].shape[0] - 1


def _flat(args: Args) -> Iterator[Bound]:
    yield args[1], -args[0].numel(), args[0].numel() - 1


def _subscripts(args: Args) -> Iterator[Bound]:
    dim = 0
    for index in args[1]:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        if index is not None and not is_mask:
            yield index, -args[0].shape[dim], args[0].shape[dim] - 1
        dim += index.dim() if is_mask else 1


def _classes(args: Args) -> Iterator[Bound]:
    yield args[1], 0, args[0].shape[min(1, args[0].dim() - 1)] - 1


def _probabilities(args: Args) -> Iterator[Bound]:
    yield args[0], 0, 1
    yield args[1], 0, 1


_BOUNDS: dict[str, Callable[[Args], Iterator[Bound]]] = {
    **dict.fromkeys(("gather", "scatter", "scatter_add", "scatter_reduce"), _along_dim),
    **dict.fromkeys(("index_select", "index_add", "index_copy", "index_reduce"), _along_dim),
    **dict.fromkeys(("embedding", "_embedding_bag", "_embedding_bag_forward_only"), _rows),
    **dict.fromkeys(("index", "index_put", "_index_put_impl"), _subscripts),
    **dict.fromkeys(("nll_loss_forward", "nll_loss2d_forward", "multi_margin_loss"), _classes),
    **dict.fromkeys(("take", "put"), _flat),
    "index_fill": _along_dim_from_either_end,
    "binary_cross_entropy": _probabilities,
}
RANGE_CHECKED = frozenset({*_BOUNDS, *(f"{name}_" for name in _BOUNDS)})


def check_ranges(operator: Any, name: str, args: Args, kwargs: Kwargs) -> None:
    """Indices whose values are known are held to their range, although what they index is not."""
    for tensor, lowest, highest in _BOUNDS[name.removesuffix("_")](args):
        if not (0 < tensor.numel() <= limits.ORDERINGS and are_known(tensor)):
            continue
        values = tensor[tensor != args[4]] if name.startswith("nll_loss") else tensor  # without `ignore_index`
        if values.numel() and (values.min().item() < lowest or values.max().item() > highest):
            stray = values[(values < lowest) | (values > highest)][0]
            _fail_at_once(operator, args, kwargs, tensor, stray)


def _fail_at_once(operator: Any, args: Args, kwargs: Kwargs, index: Tensor, stray: Tensor) -> None:
    """With the stray value in every place, the kernel refuses it before it has computed anything."""
    strays = stray.expand(index.shape)
    operator(*map_tensors(lambda tensor: strays if tensor is index else tensor, args), **kwargs)
