"""TensorFlow's tensors, modules and datasets, for the Python API."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import tensorflow as tf

from miscast.frameworks.common.array_inventory import numbers_in
from miscast.frameworks.common.lineage import steps_of
from miscast.frameworks.inventory import Convert, fitting_dtype, one_device
from miscast.frameworks.tensorflow import facts, tags
from miscast.model.inventory import Entry
from miscast.model.origins import Step

_TENSORS = (tf.Tensor, tf.Variable, tf.RaggedTensor, tf.SparseTensor)


def entries(value: Any) -> Iterable[Entry] | None:
    if isinstance(value, _TENSORS):
        return [_entry("", value, "tensor")]
    if isinstance(value, (tf.data.Dataset, tf.data.Iterator)):
        return _of_spec("", value.element_spec)
    if isinstance(value, tf.TypeSpec):
        return _of_spec("", value)
    if isinstance(value, tf.Module):
        return [_entry(each.name.removesuffix(":0"), each, "parameter") for each in value.variables]
    return None


def history(tensor: Any) -> tuple[Step, ...] | None:
    return steps_of(tags.link_of(tensor)) if isinstance(tensor, _TENSORS) else None


def converter(target: Any) -> Convert | None:
    if not isinstance(target, (tf.Module, *_TENSORS)):
        return None
    return converter_for(list(entries(target) or ()))


def converter_for(weights: list[Entry], tensors: Iterable[Any] = ()) -> Convert:
    return partial(_convert, weights, one_device(weights))


def _entry(path: str, value: Any, kind: str) -> Entry:
    return Entry(path, value.dtype.name, facts.shape_of(value), None if kind == "spec" else _device_of(value), kind)


def _device_of(value: Any) -> str | None:
    while isinstance(value, (tf.RaggedTensor, tf.SparseTensor)):
        value = value.values
    replicas = getattr(value, "values", None) if isinstance(value, tf.distribute.DistributedValues) else None
    places = [tf.DeviceSpec.from_string(each.device or "") for each in replicas or [value]]
    names = [f"{place.device_type.lower()}:{place.device_index or 0}" for place in places if place.device_type]
    return ",".join("cpu" if name == "cpu:0" else name for name in names) or None


def _of_spec(path: str, spec: Any) -> Iterator[Entry]:
    if isinstance(spec, (Mapping, tuple, list)):
        names = getattr(spec, "_fields", ())
        for key, part in spec.items() if isinstance(spec, Mapping) else enumerate(spec):
            yield from _of_spec(path + (f".{names[key]}" if names else f"[{key!r}]"), part)
    elif hasattr(spec, "element_spec"):
        yield from _of_spec(f"{path}[...]", spec.element_spec)
    elif hasattr(spec, "dtype") and hasattr(spec, "shape"):
        yield _entry(path, spec, "spec")


def _convert(weights: list[Entry], device: str | None, value: Any) -> Any:
    if isinstance(value, (tf.RaggedTensor, tf.SparseTensor)):
        values = _convert(weights, device, value.values)
        return value if values is value.values else value.with_values(values)
    data = value if isinstance(value, _TENSORS) else numbers_in(value)
    if data is None or data.dtype.name in ("string", "resource", "variant"):
        return value
    dtype = fitting_dtype(data.dtype.name, weights)
    if isinstance(value, _TENSORS) and data.dtype.name == dtype and _device_of(data) in (device, None):
        return value
    with tf.device(device and (device if ":" in device else f"{device}:0")):
        return tf.identity(tf.cast(tf.convert_to_tensor(data), dtype))
