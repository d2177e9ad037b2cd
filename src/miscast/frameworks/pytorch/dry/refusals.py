"""The checks that a kernel would have made and its meta kernel does not. Each raises the CPU kernel's own error."""

import re
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.calls import Args, Kwargs, map_tensors, tensors_in
from miscast.frameworks.pytorch.core.values import are_known
from miscast.frameworks.pytorch.dry import limits
from miscast.frameworks.pytorch.dry.traits import Traits

_ABOUT_DTYPES = re.compile(
    r"type|not implemented for|[Bb]ool|floating.point|[Ii]nte(ger|gral)|complex|Long|Half|Float|Double"
)
_NO_KERNEL = "Could not run"
MASKS = (torch.bool, torch.uint8)
_COMPARING_SIZES = frozenset({
    "index_put", "_index_put_impl", "index_add", "index_copy", "index_reduce", "nll_loss_forward", "nll_loss2d_forward",
})  # fmt: skip
_SIZE_ARGUMENT = re.compile(
    r"(.*_)?(size|sizes|shape|groups?|repeats)|[kNCnm]|HxW|num_\w+|n_\w+|pad|\w*padding|stride|dilation|bins|minlength"
    r"|\w+_factor|steps"
)
# Kernels that trust their caller, and so are not safe to call with operands of our own.
_UNCHECKED_INSIDE = re.compile(
    r"(?<!loss)(?<!entropy)_backward|_pack_|^_fft|rnn|^_?linalg_(lu|ldl)|^lu_|^(arange|range)$"
)


class _Thread(threading.local):
    is_rehearsing = False


_thread = _Thread()


def install(patches: Patches) -> None:
    """What a kernel warns of, given our operands, is nothing to the program. Filters are shared by all threads."""
    patches.wrap(warnings, "_showwarnmsg", lambda show, warning: None if _thread.is_rehearsing else show(warning))


def _rehearse(operator: Any, args: Iterable[Any], kwargs: Kwargs) -> str:
    """The message of the error that the call raises, if it does."""

    def call(element: float) -> float:
        operator(*args, **kwargs)
        return element

    _thread.is_rehearsing = True
    try:
        # A kernel's warnings wait for the nearest of PyTorch's Python bindings to return, and an operator is none.
        torch.zeros((), dtype=torch.float32).apply_(call)
    except Exception as error:
        return "" if isinstance(error, Warning) else str(error)
    finally:
        _thread.is_rehearsing = False
    return ""


def check_dtypes(operator: Any, traits: Traits, args: Args, kwargs: Kwargs) -> None:
    """Call the kernel on operands of one element, and keep its error if that is about dtypes."""
    if traits.name == "mkldnn_rnn_layer" and len({each.dtype for each in tensors_in(args)}) > 1:
        operator(*args, **kwargs)  # it cannot be rehearsed, and refuses before it computes
    if operator.namespace != "aten" or _UNCHECKED_INSIDE.search(traits.name):
        return
    names = [each.name for each in operator._schema.arguments]
    shrunk = [_shrunk(name, value) for name, value in zip(names, args, strict=False)]
    options = {name: _shrunk(name, value) for name, value in kwargs.items()}
    text = _rehearse(operator, shrunk, options)
    if _ABOUT_DTYPES.search(text) and _NO_KERNEL not in text:
        operator(*shrunk, **options)


def _shrunk(name: str, value: Any) -> Any:
    if isinstance(value, Tensor):
        shape = [min(length, 1) for length in value.shape]
        if name == "grid" and shape:
            shape[-1] = value.shape[-1]  # the coordinates of one point
        return (torch.ones if value.is_floating_point() else torch.zeros)(shape, dtype=value.dtype)
    if type(value) in (list, tuple):
        return [_shrunk(name, each) for each in value]
    if type(value) is int and _SIZE_ARGUMENT.fullmatch(name):
        return 0 if "pad" in name else min(value, 1)
    return value


def check_shapes(operator: Any, traits: Traits, args: Args, kwargs: Kwargs) -> None:
    """These kernels only compare sizes, so they judge small operands, whose sizes are in the same order, alike."""
    if traits.name.removesuffix("_") not in _COMPARING_SIZES:
        return
    tensors = tensors_in((*args, *kwargs.values()))
    if "index_put" in traits.name and any(each.dtype in MASKS for each in tensors_in(args[1])):
        return  # the mask's values decide
    ranks = {size: rank for rank, size in enumerate(sorted({0, 1}.union(*(each.shape for each in tensors))))}

    def shrink(tensor: Tensor) -> Tensor:
        return torch.zeros([ranks[size] for size in tensor.shape], dtype=tensor.dtype)

    if _rehearse(operator, map_tensors(shrink, args), map_tensors(shrink, kwargs)):
        operator(*args, **kwargs)  # for the true sizes in the message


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
        is_mask = index is not None and index.dtype in MASKS
        if index is not None and not is_mask:
            yield index, -args[0].shape[dim], args[0].shape[dim] - 1
        dim += index.dim() if is_mask else 1


def _classes(args: Args) -> Iterator[Bound]:
    yield args[1], 0, (args[0].shape[min(1, args[0].dim() - 1)] if args[0].dim() else 1) - 1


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
