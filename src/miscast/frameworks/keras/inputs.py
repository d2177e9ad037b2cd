"""Compares the data that a model is given with its `Input`s, to whose dtypes Keras converts it without a word."""

import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import keras
import numpy as np
from keras.src.models.functional import Functional
from keras.src.trainers.epoch_iterator import EpochIterator

from miscast.frameworks.common import active, arrays, guard, wordings
from miscast.frameworks.common.callsites import Vocabulary, callsite_of
from miscast.frameworks.common.contents import contents_of
from miscast.frameworks.common.patches import Function, Patches
from miscast.frameworks.keras import declarations
from miscast.model import dtypes
from miscast.model.contracts import Component, Contract
from miscast.model.evidence import ONLY_ONCE, Evidence
from miscast.model.facts import Coerced, Declared, ObjectArray, WrongDeclaration
from miscast.model.operands import Operand
from miscast.source.frame_locals import locals_of
from miscast.source.frames import live_frames, traceback_frames, user_stack

MAX_CHECKS_PER_INPUT = 16
MAX_VALUES_CHECKED = 1_000_000  # the array may be larger than memory

_FIRST_ROWS = "Values were sampled: of a large array that Keras converts, only the first rows were checked."

# Layers that treat a number as a quantity, for which its last digits do not matter.
_ARITHMETIC = ("Dense", "Conv", "Normalization", "Rescaling", "LSTM", "GRU", "RNN", "Discretization", "Pooling")
_PASSING_ON = ("Concatenate", "Flatten", "Reshape", "Dropout", "Masking")
_FEEDING = ("train_step", "test_step", "predict_step", "__call__", "call")
_INPUT_CHECKS = ("is incompatible with the layer", "Invalid input shape")
_QUANTITY = re.compile(r" *[-+]?(0|[1-9]\d{0,6})(\.\d+)?([eE][-+]?\d)? *")


class Inputs:
    def __init__(self) -> None:
        self._checks: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._suspect: Evidence | None = None  # it is a fault only if the pass fails for it

    def install(self, patches: Patches) -> None:
        patches.wrap(EpochIterator, "__init__", self._start_pass)
        patches.wrap(Functional, "_convert_inputs_to_tensors", self._call)
        patches.wrap(keras.Sequential, "__call__", self._call_sequential)

    def examine(self, error: BaseException) -> Evidence | None:
        evidence = self._suspect
        if evidence is None or not _is_caused_by(evidence, error):
            return None
        is_of_that_pass = set(evidence.stack[:1]) <= set(user_stack(traceback_frames(error.__traceback__)))
        return replace(evidence, message=str(error)) if is_of_that_pass else None

    def _call(self, convert: Function, model: Any, values: Any) -> Any:
        self._check_call(model, values)
        return convert(model, values)

    def _call_sequential(self, call: Function, model: Any, /, *args: Any, **kwargs: Any) -> Any:
        """It converts an array before its own `Functional` sees it."""
        if args and arrays.is_array(args[0]) and model._functional is not None:
            self._check_call(model._functional, args[:1])
        return call(model, *args, **kwargs)

    def _check_call(self, model: Any, values: Any) -> None:
        with guard.investigating():
            for declared, value in zip(model._inputs, values, strict=False):
                layer = declared._keras_history.operation
                checks = self._checks.get(layer, 0)
                if checks < MAX_CHECKS_PER_INPUT and (array := _readable(value, declared)) is not None:
                    self._checks[layer] = checks + 1
                    self._check_values(declared, array)

    def _start_pass(self, initialise: Function, epoch: Any, *args: Any, **kwargs: Any) -> None:
        with guard.investigating():
            self._suspect = None
            kwargs |= {name: self._without_objects(kwargs[name], name) for name in ("x", "y") if name in kwargs}
            for declared, array in _paired(_running_model(), kwargs.get("x")):
                self._checks[declared._keras_history.operation] = MAX_CHECKS_PER_INPUT
                self._check_values(declared, array)
                self._check_shape(declared, array)
        initialise(epoch, *args, **kwargs)

    def _check_values(self, declared: Any, array: Any) -> None:
        rows = max(1, MAX_VALUES_CHECKED * len(array) // max(array.size, 1)) if array.ndim else None
        if rows and rows < len(array) and array.dtype.name != declared.dtype:
            active.host.disclose(_FIRST_ROWS)
        damage = arrays.damage_from(array[:rows] if rows else array, declared.dtype)
        if damage is not None and not (damage.kind == "rounded" and _is_a_quantity(declared)):
            contract = _contract(declared, Component((), declared.dtype, array.dtype.name))
            active.host.judge(_evidence(Coerced(contract, damage)))

    def _check_shape(self, declared: Any, array: Any) -> None:
        component = Component((), declared.dtype, declared.dtype, tuple(declared.shape), (None, *array.shape[1:]))
        # Keras adds or drops a last axis of size 1.
        adjusted = [(None, *array.shape[1:], 1), *([(None, *array.shape[1:-1])] if array.shape[-1:] == (1,) else [])]
        fits = component.shape_fits or any(replace(component, actual_shape=each).shape_fits for each in adjusted)
        if not fits and self._suspect is None:
            self._suspect = _evidence(WrongDeclaration(_contract(declared, component)))

    def _without_objects(self, value: Any, name: str) -> Any:
        """Arrays of objects, and labels that are text, fail far from the call. Returns the value, or its repair."""
        array = _as_array(value)
        if array is None or array.dtype.kind not in "OUS":
            return value
        frames, holds = live_frames(), contents_of(array.flat)
        if array.dtype.kind == "U" and _spells_quantities(array):
            holds = "numerals"
        operand = Operand(name, "object" if array.dtype.kind == "O" else "str", array.shape, container="array")
        operand = callsite_of(frames, "fit", (), {}, Vocabulary(arrays.is_array)).locate(operand, value)
        takes_text = name == "x" and array.dtype.kind != "O" and _takes_text(_running_model(functional=False))
        found = ObjectArray(holds, takes_text)
        evidence = Evidence(found, "fit", user_stack(frames), (operand,), framework="tensorflow")
        if holds in ("integers", "numbers") and value is array and active.host.settings.keep_going:
            repair = active.host.judge(evidence, ValueError("Invalid dtype: object"))
            return array.astype(repair.conversions[0].dtype) if repair else value
        if name == "y" or self._suspect is None:  # features that are text may be meant for a layer that takes text
            self._suspect = evidence
        return value


def _contract(declared: Any, component: Component) -> Contract:
    return Contract("model input", declarations.made_at(declared._keras_history.operation), (component,))


def _evidence(found: Declared) -> Evidence:
    return Evidence(found, "fit", user_stack(live_frames()), framework="tensorflow", no_retry=ONLY_ONCE)


def _is_caused_by(suspect: Evidence, error: BaseException) -> bool:
    if not isinstance(suspect.facts, ObjectArray):
        return any(words in str(error) for words in _INPUT_CHECKS)
    reading = wordings.stated_by(error)
    return reading is not None and reading.got in ("object", "string")


def _running_model(functional: bool = True) -> Any:
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_name not in ("fit", "evaluate", "predict"):
        frame = frame.f_back
    model = locals_of(frame).get("self") if frame.f_back is not None else None
    methods = (getattr(type(model), name, keras.Model) for name in _FEEDING)
    if not all(str(getattr(method, "__module__", "")).startswith("keras.") for method in methods):
        return None  # the program's own method may change the data before it reaches an `Input`
    # A Sequential keeps its inputs in a model of its own, once it is built.
    return getattr(model, "_functional", model) if functional else model


def _takes_text(model: Any) -> bool:
    layers = [each for each in getattr(model, "layers", ()) if not isinstance(each, keras.layers.InputLayer)]
    return bool(layers) and isinstance(layers[0], keras.layers.TextVectorization | keras.layers.StringLookup)


def _as_array(value: Any) -> Any:
    is_table = type(value).__module__.startswith("pandas")
    return np.asarray(value) if is_table or isinstance(value, np.ndarray) else None


def _spells_quantities(array: Any) -> bool:
    """Text without any fraction, or with long or zero-padded integers, may be ids or the names of classes."""
    if array.size > MAX_VALUES_CHECKED or not all(map(_QUANTITY.fullmatch, array.flat)):
        return False
    return any("." in each for each in array.flat)


def _paired(model: Any, data: Any) -> Iterator[tuple[Any, Any]]:
    """Each `Input` with the array that it is about to be given."""
    if not isinstance(model, Functional):
        return
    if isinstance(data, Mapping):
        declared = model._inputs_struct
        named = declared if isinstance(declared, Mapping) else {each.name: each for each in model._inputs}
        pairs = [(each, data.get(name)) for name, each in named.items()]
    else:
        given = list(data) if isinstance(data, (list, tuple)) else [data]
        pairs = list(zip(model._inputs, given, strict=True)) if len(given) == len(model._inputs) else []
    for each, value in pairs:
        if isinstance(each, keras.KerasTensor) and (array := _as_array(value)) is not None:
            yield each, array


def _readable(value: Any, declared: Any) -> Any:
    """The values of an eager tensor whose conversion could do harm."""
    if not hasattr(value, "dtype") or isinstance(value, keras.KerasTensor):
        return None
    if declared.sparse or getattr(declared, "ragged", False):  # reading it would make it dense
        return None
    if arrays.is_array(value):
        return value
    dtype = keras.backend.standardize_dtype(value.dtype)
    if dtype == declared.dtype or not (dtypes.is_integer(dtype) or dtypes.is_integer(declared.dtype)):
        return None
    try:
        return keras.ops.convert_to_numpy(value)
    except (TypeError, ValueError, RuntimeError, NotImplementedError):  # it is being traced
        return None


def _is_a_quantity(tensor: Any) -> bool:
    users = [node.operation for node in tensor._keras_history.operation._outbound_nodes]
    return bool(users) and all(
        any(kind in type(user).__name__ for kind in _ARITHMETIC)
        or (type(user).__name__ in _PASSING_ON and _is_a_quantity(user._inbound_nodes[0].outputs[0]))
        for user in users
    )
