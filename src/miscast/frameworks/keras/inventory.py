"""Keras's layers, optimizers and variables, for the Python API. The tensors in them are the backend's."""

from collections.abc import Iterable
from dataclasses import replace
from importlib import import_module
from typing import Any

import keras

from miscast.frameworks.inventory import Convert, inventories
from miscast.model.inventory import Entry
from miscast.model.origins import Step

_BACKENDS = {"torch": "pytorch", "tensorflow": "tensorflow", "jax": "jax"}


def entries(value: Any) -> Iterable[Entry] | None:
    if isinstance(value, keras.KerasTensor):
        return [Entry("", value.dtype, tuple(value.shape), kind="spec")]
    variables = _variables(value)
    return None if variables is None else list(map(_entry, variables))


def history(tensor: Any) -> tuple[Step, ...] | None:
    if not isinstance(tensor, keras.Variable):
        return None
    return next((steps for each in inventories() if (steps := each.history(tensor.value))), ())


def converter(target: Any) -> Convert | None:
    variables = _variables(target)
    if variables is None or (backend := _BACKENDS.get(keras.config.backend())) is None:
        return None
    if not variables and not getattr(target, "built", True):
        raise ValueError("the model is not built yet, so it has no device or dtype to align to")
    inventory = import_module(f"miscast.frameworks.{backend}.inventory")
    convert: Convert = inventory.converter_for(list(map(_entry, variables)), [each.value for each in variables])
    return convert


def _variables(value: Any) -> list[Any] | None:
    if isinstance(value, keras.Variable):
        return [value]
    if isinstance(value, keras.Layer):
        return list(value.weights)
    return list(value.variables) if isinstance(value, keras.Optimizer) else None


def _entry(variable: Any) -> Entry:
    stored = next((list(found) for each in inventories() if (found := each.entries(variable.value))), None)
    entry = stored[0] if stored else Entry("", variable.dtype, tuple(variable.shape))
    return replace(entry, path=variable.path, kind="parameter" if variable.trainable else "buffer")
