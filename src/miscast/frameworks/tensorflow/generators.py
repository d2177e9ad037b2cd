"""What a generator yields, against the signature that `from_generator` was given."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import GeneratorType
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops import from_generator_op
from tensorflow.python.data.util import nest

from miscast.frameworks.common import active, arrays, guard
from miscast.frameworks.common.lineage import Link, link
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.tensorflow import callbacks, datasets, facts, schemas, tags
from miscast.model.contracts import Component, Contract
from miscast.model.evidence import ONLY_ONCE, Evidence
from miscast.model.facts import Coerced, Declared, WrongDeclaration
from miscast.model.origins import ARRAY, How
from miscast.model.places import Span
from miscast.model.stored import KeyPath
from miscast.source.definitions import ELEMENT
from miscast.source.files import Code
from miscast.source.flow import Tracer
from miscast.source.frames import Frame, live_frames, user_stack
from miscast.source.ownership import IS_USER_FILE
from miscast.source.syntax import argument, callee_name

_ERROR = "`generator` yielded an element"
_NOT_TEXT = "Unsupported object type"  # NumPy makes objects of anything, which are refused later

_ADAPTERS = ("py_dataset_adapter", "generator_data_adapter")
_PASSES = ("fit", "evaluate", "predict")


def install(patches: Patches) -> None:
    patches.wrap(from_generator_op, "_from_generator", _from_generator)


def _from_generator(make: Callable[..., Any], generator: Any, *args: Any, **kwargs: Any) -> Any:
    stack = callbacks.stack_of_call(("from_generator",)) if callable(generator) else ()
    if not stack:
        dataset = make(generator, *args, **kwargs)
        with guard.investigating():
            _tag_keras_feed(dataset)
        return dataset

    def watched(*given: Any) -> Iterator[Any]:
        source = generator(*given)
        return map(partial(checked, source), source)  # a generator of ours would keep the last element alive

    def checked(source: Any, element: Any) -> Any:
        with guard.investigating():
            signature.check(element, source)
        return element

    dataset = make(watched, *args, **kwargs)
    signature = _Signature(dataset.element_spec, stack)
    return dataset


class _Signature:
    def __init__(self, structure: Any, stack: tuple[Span, ...]) -> None:
        self._structure, self._stack = structure, stack
        self._specs = list(datasets.leaves(structure))
        # NumPy converts the element, unless a ragged or sparse component, or a lone one of unknown rank, sends it to
        # `convert_to_tensor`, which casts only arrays.
        is_lone_unknown = isinstance(structure, tf.TensorSpec) and structure.shape.rank is None
        self._is_strict = is_lone_unknown or not all(isinstance(spec, tf.TensorSpec) for _, spec in self._specs)
        self._damaged: set[KeyPath] = set()

    def check(self, element: Any, source: Any) -> None:
        try:
            values = nest.flatten_up_to(self._structure, element)
        except (TypeError, ValueError):
            whole = Component((), _structure_of(self._structure), _structure_of(element))
            self._judge(WrongDeclaration(self._contract(whole), differs_in_structure=True), source)
            return
        components = [self._compared(*each, value, source) for each, value in zip(self._specs, values, strict=False)]
        if not all(each.fits for each in components):
            self._judge(WrongDeclaration(self._contract(*components)), source)

    def _compared(self, path: KeyPath, spec: Any, value: Any, source: Any) -> Component:
        """What is converted counts as the declared dtype, and is checked for damage."""
        declared = spec.dtype.name if hasattr(spec, "dtype") else ""
        if tf.is_tensor(value) and self._is_strict:
            return Component(path, declared, value.dtype.name)
        try:
            array = np.asarray(value) if isinstance(spec, tf.TensorSpec) and schemas.is_in_memory(value) else None
        except ValueError:  # lists of unequal lengths
            array = None
        if array is None:
            return Component(path, declared, declared)
        actual = schemas.dtype_of(array) or ""
        if actual != declared and self._is_refused(value, array, spec.dtype):
            return Component(path, declared, schemas.dtype_of(value) or actual, facts.shape_of(spec), array.shape)
        if actual != declared and path not in self._damaged and (damage := arrays.damage_from(array, declared)):
            self._damaged.add(path)
            self._judge(Coerced(self._contract(Component(path, declared, actual)), damage), source)
        return Component(path, declared, declared, facts.shape_of(spec), array.shape)

    def _is_refused(self, value: Any, array: Any, dtype: Any) -> bool:
        kind = array.dtype.kind
        if kind == "O" or not array.size:
            return False
        if dtype == tf.string:
            return kind not in "SU"
        if self._is_strict and not arrays.is_array(value):
            return bool(kind in "SU" or (kind == "f" and dtype.is_integer and not schemas.is_typed(value)))
        if kind in "SU":  # NumPy parses text that spells numbers
            try:
                array.astype(dtype.as_numpy_dtype)
            except (TypeError, ValueError):
                return True
        return False

    def _contract(self, *components: Component) -> Contract:
        return Contract("generator", self._stack[0], components)

    def _judge(self, found: Declared, source: Any) -> None:
        frame = source.gi_frame if isinstance(source, GeneratorType) else None
        at_yield = [Frame(frame, frame.f_lasti).span] if frame and IS_USER_FILE[frame.f_code.co_filename] else []
        stack, components = (*at_yield, *self._stack), found.contract.components
        evidence = Evidence(found, "from_generator", stack, framework="tensorflow", no_retry=ONLY_ONCE)
        is_for_text = all(each.fits or (each.declared == "string" and each.shape_fits) for each in components)
        error = TypeError(_NOT_TEXT if is_for_text and not self._is_strict else _ERROR)
        active.host.judge(evidence, error if isinstance(found, WrongDeclaration) else None)


def _structure_of(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_structure_of(value[key])}" for key in sorted(value, key=str)) + "}"
    if isinstance(value, tuple):
        return f"({', '.join(map(_structure_of, value))})"
    return "a list" if isinstance(value, list) else "tensor"


def _tag_keras_feed(dataset: Any) -> None:
    """Origins for the dataset that Keras makes of a `PyDataset` or a generator, read from the source that feeds it."""
    frames = live_frames()
    depth = next((at for at, frame in enumerate(frames) if frame.is_users), 0)
    inner, call = frames[:depth], frames[depth].code
    is_fed = any(frame.module.startswith("keras.") and frame.module.endswith(_ADAPTERS) for frame in inner)
    if not is_fed or call is None or callee_name(call.node) not in _PASSES:
        return
    fit = next((frame.variables for frame in inner if frame.function == "fit"), None)
    # Keras keeps the iterator of the training data in a variable as soon as it has made it.
    is_validation = fit is not None and "epoch_iterator" in fit
    given = argument(call, "validation_data", 7) if is_validation else argument(call, "x", 0)
    specs, known = list(datasets.leaves(dataset.element_spec)), datasets.links_of(dataset)
    if given is not None and len(specs) == len(known):
        stack = user_stack(frames)
        found = (_returned(given, *each, stack) or before for each, before in zip(specs, known, strict=True))
        tags.put(dataset._variant_tensor_attr, tuple(found))


def _returned(feed: Code, path: KeyPath, spec: Any, stack: tuple[Span, ...]) -> Link | None:
    """The one expression that gives the component."""
    if not isinstance(spec, tf.TensorSpec):
        return None
    tracer = Tracer(stack)
    hops = tracer.back_from(feed, (ELEMENT, *path), lambda hop: not hop.path)
    values = [hop.code for hop in hops if not hop.path]
    if len(values) != 1:
        return None
    return link(How.CONVERTED, ARRAY, (values[0].span, *stack), spec.dtype.name, None)
