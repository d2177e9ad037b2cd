"""PyTorch's tensors, modules and optimizers, for the Python API."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.parameter import is_lazy
from torch.nn.utils.rnn import PackedSequence
from torch.optim import Optimizer

from miscast.frameworks.common.lineage import steps_of
from miscast.frameworks.inventory import Convert, fitting_dtype, inventories, one_device
from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.diagnosis.facts import dtype_name
from miscast.frameworks.pytorch.diagnosis.holders import trails_from
from miscast.model.inventory import Entry
from miscast.model.origins import Step

_COUNTERS = ("step", "mu_product")  # optimizers keep these on the CPU on purpose
_REBUILT_FROM = ("_v", "_orig")  # weight norm, spectral norm and pruning make `weight` anew for each call


def entries(value: Any) -> Iterable[Entry] | None:
    if isinstance(value, Tensor):
        return [_entry("", value)]
    if isinstance(value, PackedSequence):
        return [_entry(".data", value.data), _entry(".batch_sizes", value.batch_sizes, "counter")]
    if isinstance(value, Module):
        return [*_registered(value), *_left_behind(value)]
    return _of_optimizer(value) if isinstance(value, Optimizer) else None


def history(tensor: Any) -> tuple[Step, ...] | None:
    return steps_of(tags.link_of(tensor)) if isinstance(tensor, Tensor) else None


def converter(target: Any) -> Convert | None:
    if not isinstance(target, (Module, Tensor)):
        return None
    return converter_for([_entry("", target)] if isinstance(target, Tensor) else _registered(target))


def converter_for(weights: list[Entry], tensors: Iterable[Any] = ()) -> Convert:
    return partial(_convert, weights, one_device(weights))


def _entry(path: str, tensor: Tensor, kind: str = "tensor") -> Entry:
    has_shape = not (is_lazy(tensor) or tensor.is_nested)
    return Entry(path, dtype_name(tensor.dtype), tuple(tensor.shape) if has_shape else None, str(tensor.device), kind)


def _registered(module: Module) -> list[Entry]:
    parameters = [_entry(name, tensor, "parameter") for name, tensor in module.named_parameters()]
    return parameters + [_entry(name, tensor, "buffer") for name, tensor in module.named_buffers()]


def _left_behind(module: Module) -> Iterator[Entry]:
    seen = set(map(id, (*module.parameters(), *module.buffers())))
    for trail in trails_from(module, (), {id(module)}):
        last = trail[-1]
        siblings = last.owner._parameters if isinstance(last.owner, Module) else ()
        if id(last.value) in seen or any(last.key + suffix in siblings for suffix in _REBUILT_FROM):
            continue
        seen.add(id(last.value))
        gap = next((edge for edge in trail if not edge.is_registered), last)
        why = "a plain attribute" if gap is last else f"in a plain {type(gap.value).__name__}"
        kind = "parameter" if isinstance(last.value, Parameter) else "attribute"
        entry = _entry(".".join(edge.key for edge in trail), last.value, kind)
        yield replace(entry, remarks=(f"`.to()` leaves it behind ({why})",))


def _of_optimizer(optimizer: Optimizer) -> Iterator[Entry]:
    for number, group in enumerate(optimizer.param_groups):
        for index, parameter in enumerate(group["params"]):
            path = group["param_names"][index] if "param_names" in group else f"group{number}[{index}]"
            yield _entry(path, parameter, "parameter")
            for name, state in optimizer.state.get(parameter, {}).items():
                if isinstance(state, Tensor):
                    yield _entry(f"{path}.{name}", state, "counter" if name in _COUNTERS else "state")


def _convert(weights: list[Entry], device: str | None, value: Any) -> Any:
    if isinstance(value, PackedSequence):  # its batch sizes must stay on the CPU
        moved = {
            name: _convert(weights, device, part) for name, part in value._asdict().items() if name != "batch_sizes"
        }
        return value._replace(**moved)
    tensor = value if isinstance(value, Tensor) else _from_other(value)
    if tensor is None:
        return value
    dtype = getattr(torch, fitting_dtype(dtype_name(tensor.dtype), weights))
    return tensor if (str(tensor.device), tensor.dtype) == (device, dtype) else tensor.to(device, dtype)


def _from_other(value: Any) -> Tensor | None:
    if not hasattr(value, "__array__") or all(each.history(value) is None for each in inventories()):
        return None
    from miscast.frameworks.common.array_inventory import numbers_in

    array = numbers_in(value)
    if array is None:
        return None
    if array.dtype.name not in ("float16", "float32", "float64") and "float" in array.dtype.name:
        array = array.astype("float64")  # `from_numpy` takes neither longer floats nor bfloat16
    is_shareable = array.flags.writeable and all(step >= 0 and step % array.itemsize == 0 for step in array.strides)
    return torch.from_numpy(array if is_shareable else array.copy())
