"""Plain facts about a value that JAX takes for an array, and the conversions of it."""

from typing import Any

import jax
import numpy as np

from miscast.frameworks.common import arrays
from miscast.frameworks.jax.internals import core
from miscast.model.operands import Field

Keys = tuple[str | int, ...]


def is_number(value: object) -> bool:
    return type(value) in (bool, int, float)


def is_array(value: object) -> bool:
    """A JAX array, a tracer, or a NumPy array of numbers."""
    if arrays.is_array(value):
        return np.asarray(value).dtype.kind not in "OUSMm"
    return isinstance(value, jax.Array)


def is_concrete(value: object) -> bool:
    return isinstance(value, jax.Array) and not isinstance(value, core.Tracer)


def canonical(dtype: Any) -> str:
    """The dtype that JAX gives such data, which is 32 bits wide unless 64-bit mode is on."""
    return str(jax.dtypes.canonicalize_dtype(dtype, allow_extended_dtype=True))


def is_64_bit_mode() -> bool:
    return canonical(float) == "float64"


def dtype_of(value: Any) -> str:
    return canonical(type(value) if is_number(value) else value.dtype)


def shape_of(value: Any) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in getattr(value, "shape", ()))


def beneath(value: Any) -> Any:
    """The value without the tracers of `grad` and `vmap` around it."""
    while isinstance(value, core.Tracer) and (slot := _inner_slot(value)):
        value = getattr(value, slot)
    return value


def is_differentiated(value: Any) -> bool:
    return isinstance(value, core.Tracer) and _inner_slot(value) == "primal"


def _inner_slot(tracer: Any) -> str | None:
    slots = getattr(type(tracer), "__slots__", ())
    return "primal" if "primal" in slots else "val" if "batch_dim" in slots else None


def device_of(value: Any) -> str | None:
    """None unless the array is committed: any other follows the arrays that it meets."""
    value = beneath(value)
    return device_name(value.sharding) if is_concrete(value) and value.committed else None


def device_name(place: Any) -> str:
    """`cuda:0` for a device, and `cuda:0,1` for a sharding over two."""
    is_sharding = isinstance(place, jax.sharding.Sharding)
    devices = sorted(place.device_set, key=lambda device: device.id) if is_sharding else [place]
    platform = devices[0].platform
    if platform == "cpu" and jax.device_count("cpu") == 1:
        return "cpu"
    return f"{platform.replace('gpu', 'cuda')}:{','.join(str(device.id) for device in devices)}"


def keys_of(path: tuple[Any, ...]) -> Keys:
    """A pytree's key path as plain keys, positions and attribute names."""
    keys = (
        Field(step.name) if hasattr(step, "name") else getattr(step, "key", getattr(step, "idx", 0)) for step in path
    )
    return tuple(key if isinstance(key, (str, int)) else str(key) for key in keys)


def cast(value: Any, dtype: str) -> Any:
    """A differentiable conversion, as the program's own `astype` would be."""
    if is_number(value) and dtype == canonical(int):
        return int(value)
    return jax.lax.convert_element_type(value, jax.numpy.dtype(dtype))


def cast_some(tree: Any, casts: dict[int, str]) -> Any:
    """`casts` are by the position of the leaf."""
    leaves, structure = jax.tree.flatten(tree)
    converted = [cast(leaf, casts[at]) if at in casts else leaf for at, leaf in enumerate(leaves)]
    return jax.tree.unflatten(structure, converted)


def put_beside(value: Any, other: Any) -> Any:
    """A copy on the other array's device, or on each of its devices."""
    sharding = beneath(other).sharding
    if isinstance(sharding, jax.sharding.NamedSharding):
        sharding = jax.sharding.NamedSharding(sharding.mesh, jax.sharding.PartitionSpec())  # type: ignore[no-untyped-call]
    return jax.device_put(value, sharding)
