"""What the Python API asks of a framework about its values. Each answers in an `inventory` module of its own."""

import sys
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import Any, Protocol

from miscast.model import dtypes
from miscast.model.inventory import Entry
from miscast.model.origins import Step

# A Keras model is also a module of its backend, so Keras is asked first.
_INVENTORIES = {
    "keras": "miscast.frameworks.keras.inventory",
    "torch": "miscast.frameworks.pytorch.inventory",
    "tensorflow": "miscast.frameworks.tensorflow.inventory",
    "jax": "miscast.frameworks.jax.inventory",
    "numpy": "miscast.frameworks.common.array_inventory",
}
_NARROW_DOWN = "pass the layer or the tensor that meets the batch first as `to`"

Convert = Callable[[Any], Any]


class Inventory(Protocol):
    """Each function returns None for a value that is not the framework's."""

    def entries(self, value: Any) -> Iterable[Entry] | None:
        """Those of a tensor, or of a model or other holder of tensors, with paths that start from it."""

    def history(self, tensor: Any) -> tuple[Step, ...] | None:
        """Newest first, and empty if it is not known."""

    def converter(self, target: Any) -> Convert | None:
        """Makes a tensor or array fit the target, and returns anything else as it is. Raises `ValueError`."""


def inventories() -> Iterator[Inventory]:
    """Those of the frameworks that the program has imported."""
    for framework, module in _INVENTORIES.items():
        package = sys.modules.get(framework)
        # An older Keras, which some library may have imported, must not stand in the way of the others.
        if package is not None and (framework != "keras" or hasattr(package, "Variable")):
            inventory: Any = import_module(module)
            yield inventory


def one_device(weights: list[Entry]) -> str | None:
    """The device of a model's weights. Raises `ValueError` if there is not exactly one."""
    if not weights:
        raise ValueError("the model has no weights, so it has no device or dtype to align to")
    examples = {weight.device: weight.path for weight in reversed(weights) if weight.device}
    if len(examples) > 1 or any("," in device for device in examples):
        raise ValueError(f"the model spans several devices ({_listed(examples)}); {_NARROW_DOWN}")
    if "meta" in examples:
        raise ValueError("the model is on the meta device, which holds no values")
    return next(iter(examples), None)


def fitting_dtype(dtype: str, weights: list[Entry]) -> str:
    """What data of `dtype` becomes beside these weights. Raises `ValueError` where that would be a guess."""
    if not dtypes.is_float(dtype):
        return "int64" if dtype in ("int8", "int16", "int32") else dtype
    floats = [weight for weight in weights if dtypes.is_float(weight.dtype)]
    learnt = [weight for weight in floats if weight.kind != "buffer"] or floats
    examples = {weight.dtype: weight.path for weight in reversed(learnt)}
    if len(examples) > 1:
        raise ValueError(f"the model has several float dtypes ({_listed(examples)}); {_NARROW_DOWN}")
    return next(iter(examples), dtype)


def _listed(examples: dict[str, str]) -> str:
    return ", ".join(f"`{path}`: {name}" if path else name for name, path in sorted(examples.items()))
