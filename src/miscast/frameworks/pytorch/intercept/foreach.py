"""Operators on lists of tensors. Each index is its own operation, so a list may span devices."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import modestack
from miscast.frameworks.pytorch.core.backend import Backend
from miscast.frameworks.pytorch.core.calls import Args, Function, Kwargs, tensors_in
from miscast.frameworks.pytorch.core.observer import Observer
from miscast.frameworks.pytorch.core.op_specs import spec_of
from miscast.frameworks.pytorch.core.tags import device_of, real_device_of
from miscast.frameworks.pytorch.intercept import operators
from miscast.frameworks.pytorch.virtual.device.devices import device_named, is_gpu
from miscast.frameworks.pytorch.virtual.ops import overloads
from miscast.frameworks.pytorch.virtual.ops.device_rules import Operand

_UNGROUPABLE = (
    "Tensors of the same index must be on the same device and the same dtype except `step` tensors that can be CPU "
    "and float32/64, and optimizer states that can be bfloat16 for mixed-precision training"
)


def install(patches: Patches, backend: Backend, observer: Observer) -> None:
    if backend.virtual:
        patches.wrap(torch._C, "_group_tensors_by_device_and_dtype", partial(_group, observer))


def for_each(backend: Backend, name: str, func: Function, args: Args, kwargs: Kwargs) -> Any:
    values = (*args, *(value for key, value in kwargs.items() if key != "alpha"))  # which is read as a number
    lists = [value for value in values if isinstance(value, list | tuple) and value and isinstance(value[0], Tensor)]
    shared = [value for value in values if isinstance(value, Tensor)]
    if shared and name.startswith("_foreach_addc"):  # its tensor of scalars is read on the CPU
        if backend.virtual and any(is_gpu(device := device_of(tensor)) and tensor.dim() for tensor in shared):
            raise RuntimeError(f"Expected scalars to be on CPU, got {device} instead.")
        shared = []
    elif shared and not _takes_a_tensor(name, kwargs):
        shared = []
    rows = [[*row, *shared] for row in zip(*lists, strict=False)]
    places = [_judge(name, row) for row in rows] if backend.virtual else []
    result = func(*args, **kwargs)
    if not name.endswith("_"):
        for index, (output, row) in enumerate(zip(tensors_in((result,)), rows, strict=False)):
            operators.tag_outputs(backend, name, row, [output], [places[index] if places else real_device_of(output)])
    return result


def _takes_a_tensor(name: str, kwargs: Kwargs) -> bool:
    """Otherwise the call matches the overload for a number first, and the tensor is read wherever it is."""
    if name.startswith("_foreach_add"):
        return "alpha" in kwargs or "other" in kwargs
    return name.startswith(("_foreach_mul", "_foreach_div"))


def _judge(name: str, row: list[Tensor]) -> str | None:
    found = [device_of(tensor) for tensor in row]
    if len(set(found)) == 1 or not any(map(is_gpu, found)):
        return found[0]
    overload = overloads.for_each_index(spec_of(name))
    operands = [
        Operand(parameter.name, tensor, device, is_output=parameter.is_write)
        for tensor, device, parameter in zip(row, found, overload.parameters, strict=False)
        if device is not None
    ]
    return overload.judge(operands, {})


def _group(observer: Observer, group: Function, lists: list[list[Tensor | None]], with_indices: bool = False) -> Any:
    """PyTorch groups by the real device, which would put every virtual one in the CPU's group."""
    if not modestack.is_on() or not lists or not lists[0]:
        return group(lists, with_indices)
    grouped = {}
    for device in dict.fromkeys(places := [tensor is not None and device_of(tensor) for tensor in lists[0]]):
        indices = [index for index, place in enumerate(places) if place == device]
        subset = [[tensors[index] for index in indices] if tensors else [] for tensors in lists]
        for row in zip(*filter(None, subset), strict=True):
            if not _may_be_grouped(*row):
                observer.watched(_group_tensors_by_device_and_dtype, *row)
        for (real, dtype), (members, within) in group(subset, with_indices).items():
            key = device_named(device or None) if real.type == "cpu" else real
            grouped[key, dtype] = members, [indices[index] for index in within]
    return grouped


def _may_be_grouped(first: Tensor | None, *others: Tensor | None) -> bool:
    """A float32 or float64 tensor on the CPU is let through, as it might be a step counter."""
    device = None if first is None else device_of(first)
    return device is None or all(
        other is None
        or (found := device_of(other)) in (device, None)
        or (found == "cpu" and other.dtype in (torch.float32, torch.float64))
        for other in others
    )


def _group_tensors_by_device_and_dtype(*row: Tensor | None) -> None:
    if not _may_be_grouped(*row):
        raise RuntimeError(_UNGROUPABLE)
