"""JAX's arrays and trees of parameters, for the Python API."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import jax
import numpy as np

from miscast.frameworks.common.array_inventory import numbers_in
from miscast.frameworks.common.arrays import damage_from
from miscast.frameworks.inventory import Convert, fitting_dtype, one_device
from miscast.frameworks.jax import facts
from miscast.frameworks.jax.stacks import place_of
from miscast.model import dtypes
from miscast.model.inventory import Entry
from miscast.model.origins import How, Step


def entries(value: Any) -> Iterable[Entry] | None:
    if isinstance(value, (jax.Array, jax.ShapeDtypeStruct)):
        return [_entry("", value)]
    if isinstance(value, (dict, list, tuple)) or jax.tree_util.all_leaves([value]):
        return None  # plain containers may hold the values of any framework
    return [_entry(path, array) for path, array in _arrays_in(value).items()] or None


def history(tensor: Any) -> tuple[Step, ...] | None:
    """JAX itself records the one place where each array was made."""
    if not isinstance(tensor, jax.Array):
        return None
    is_recorded = facts.is_concrete(tensor) and hasattr(tensor, "_arrays")
    stack = place_of(getattr(tensor, "traceback", None)).stack if is_recorded else ()
    return (Step(How.MADE, "", str(tensor.dtype), facts.device_of(tensor), stack),)


def converter(target: Any) -> Convert | None:
    arrays = _arrays_in(target)
    return converter_for([_entry(*each) for each in arrays.items()], list(arrays.values())) if arrays else None


def converter_for(weights: list[Entry], tensors: Iterable[Any]) -> Convert:
    one_device(weights)
    return partial(_convert, weights, next((array for array in tensors if facts.device_of(array)), None))


def _arrays_in(tree: Any) -> dict[str, Any]:
    leaves = jax.tree_util.tree_leaves_with_path(tree)
    return {jax.tree_util.keystr(path): leaf for path, leaf in leaves if isinstance(leaf, jax.Array)}


def _entry(path: str, array: Any) -> Entry:
    return Entry(path, str(array.dtype), facts.shape_of(array), facts.device_of(array))


def _convert(weights: list[Entry], beside: Any, value: Any) -> Any:
    data = value if isinstance(value, jax.Array) else numbers_in(value)
    if data is None:
        return value
    dtype = facts.canonical(data.dtype if "key" in str(data.dtype) else fitting_dtype(str(data.dtype), weights))
    if isinstance(data, np.ndarray):
        if dtypes.is_integer(dtype) and (damage := damage_from(data, dtype)):
            raise ValueError(
                f"{damage.before[0]} does not fit {dtype}, the widest that JAX has without `jax_enable_x64`"
            )
        data = jax.numpy.asarray(data, dtype)
    elif str(data.dtype) != dtype:
        data = data.astype(dtype)
    is_placed = beside is None or facts.device_of(data) == facts.device_of(beside)
    return data if is_placed else facts.put_beside(data, beside)
