"""`x[index]` and `x[index] = value`, where mixing devices is common and mostly legal."""

from collections.abc import Sequence
from functools import partial
from types import EllipsisType, NoneType
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.pytorch.core.backend import Backend
from miscast.frameworks.pytorch.core.calls import Args, Function, Handler, Kwargs, tensors_in
from miscast.frameworks.pytorch.core.tags import device_of, dtype_of, link_of, unseen
from miscast.frameworks.pytorch.intercept import operators
from miscast.frameworks.pytorch.virtual.device.devices import is_gpu
from miscast.frameworks.pytorch.virtual.ops import wording

_NOT_NUMBERS = (Tensor, Sequence, slice, NoneType, EllipsisType)


def _get_item(backend: Backend, func: Function, args: Args, kwargs: Kwargs) -> Any:
    tensor = args[0]
    indices = tensors_in(args[1:])
    if indices and (device := device_of(tensor)) is not None:
        for index in indices:
            found = device_of(index)
            if found != device and is_gpu(found) and not _is_scalar(index) and _is_part_of(args[1], index):
                raise RuntimeError(wording.wrong_indices(device))
    result = func(*args)
    if isinstance(result, Tensor) and link_of(result) is None:
        operators.tag_outputs(backend, "__getitem__", [tensor], [result], [device_of(tensor)])
    return result


def _set_item(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """Indices are moved to the tensor. Through slices the value is copied; through indices it must be there too."""
    tensor, index, value = args
    if isinstance(value, Tensor):
        device, found = device_of(tensor), device_of(value)
        if device and found and device != found and (is_gpu(device) or is_gpu(found)):
            with unseen():
                is_legal = value.numel() == 1 or not _is_advanced(index)
            if not is_legal:
                raise RuntimeError(wording.two_devices(*sorted((device, found), key=lambda name: name == "cpu")))
    return func(*args)


def _is_scalar(index: Tensor) -> bool:
    """A 0-dim index is read as a number, wherever it is."""
    with unseen():
        return index.dim() == 0


def _is_part_of(index: Any, tensor: Tensor) -> bool:
    """Otherwise the tensor is inside a list of indices, whose items are read as numbers, wherever they are."""
    return any(part is tensor for part in _parts_of(index))


def _is_advanced(index: Any) -> bool:
    return not isinstance(index, bool) and any(map(_selects_elements, _parts_of(index)))


def _selects_elements(part: Any) -> bool:
    if isinstance(part, Tensor):
        return not _is_scalar(part) or dtype_of(part) in (torch.bool, torch.uint8)
    return isinstance(part, bool) or (hasattr(part, "__len__") and getattr(part, "ndim", 1) > 0)


def _parts_of(index: Any) -> Sequence[Any]:
    return index if isinstance(index, tuple) or (isinstance(index, list) and _is_read_as_tuple(index)) else (index,)


def _is_read_as_tuple(index: list[Any]) -> bool:
    """PyTorch keeps NumPy's old rule for a short list that holds more than numbers."""
    return len(index) < 32 and any(isinstance(part, _NOT_NUMBERS) for part in index)


def handlers(backend: Backend) -> dict[Function, Handler]:
    return {Tensor.__getitem__: partial(_get_item, backend), Tensor.__setitem__: _set_item}
