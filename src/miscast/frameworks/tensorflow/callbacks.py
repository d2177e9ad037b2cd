"""What the program's own functions give a pipeline, against `Tout` or the signature of `from_generator`."""

from collections.abc import Iterator, Mapping
from functools import partial, wraps
from types import GeneratorType
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops import from_generator_op
from tensorflow.python.data.util import nest
from tensorflow.python.ops import script_ops

from miscast.frameworks.common import active, arrays, guard
from miscast.frameworks.common.lineage import Link, link
from miscast.frameworks.common.patches import Function, Patches
from miscast.frameworks.tensorflow import datasets, facts, schemas, tags
from miscast.model.contracts import Component, Contract, Source
from miscast.model.evidence import ONLY_ONCE, Evidence
from miscast.model.facts import Coerced, Declared, WrongDeclaration
from miscast.model.origins import ARRAY, How
from miscast.model.places import Span
from miscast.model.stored import KeyPath
from miscast.source.definitions import ELEMENT
from miscast.source.files import Code, code_at
from miscast.source.flow import Tracer
from miscast.source.frames import Frame, live_frames, user_stack
from miscast.source.ownership import IS_USER_FILE
from miscast.source.syntax import argument, callee_name

_CALLBACKS = ("numpy_function", "py_function", "py_func")

_ERROR = "`generator` yielded an element"
_NOT_TEXT = "Unsupported object type"  # NumPy makes objects of anything, which are refused later

_KERAS_ADAPTERS = ("py_dataset_adapter", "generator_data_adapter")
_KERAS_PASSES = ("fit", "evaluate", "predict")


def install(patches: Patches) -> None:
    patches.wrap(script_ops, "_internal_py_func", _py_func)
    patches.wrap(from_generator_op, "_from_generator", _from_generator)


def _stack_of_call(names: tuple[str, ...]) -> tuple[Span, ...]:
    """Empty unless the user's own line makes the call: libraries use these too, with declarations of their own."""
    with guard.investigating():
        stack = user_stack(live_frames())
        code = code_at(stack[0]) if stack else None
        if code is not None and callee_name(code.node) in names:
            return stack
    return ()


def _py_func(add: Function, func: Any, inp: Any, Tout: Any, *args: Any, **kwargs: Any) -> Any:
    is_several = isinstance(Tout, (list, tuple))
    declared = list(Tout) if is_several else [Tout]
    is_own = callable(func) and not str(getattr(func, "__module__", "")).startswith("tensorflow.")
    is_dense = not any(isinstance(each, tf.TypeSpec) for each in declared)
    stack = _stack_of_call(_CALLBACKS) if is_own and is_dense else ()
    if not stack:
        return add(func, inp, Tout, *args, **kwargs)
    callback = _Callback([tf.as_dtype(each).name for each in declared], is_several, stack, kwargs["use_eager_py_func"])

    @wraps(func)
    def watched(*given: Any) -> Any:
        result = func(*given)
        with guard.investigating():
            return callback.checked(result)
        return result

    vars(watched).pop("ag_dnc_wrapper__", None)
    return add(watched, inp, Tout, *args, **kwargs)


class _Declaration:
    def __init__(self, source: Source, stack: tuple[Span, ...]) -> None:
        self._source, self._stack = source, stack
        self._damaged: set[KeyPath] = set()

    def _contract(self, *components: Component) -> Contract:
        return Contract(self._source, self._stack[0], components)

    def _coercion(self, path: KeyPath, declared: str, array: Any) -> Coerced | None:
        """The harm that converting a component does, the first time that it does any."""
        if path in self._damaged or (damage := arrays.damage_from(array, declared)) is None:
            return None
        self._damaged.add(path)
        return Coerced(self._contract(Component(path, declared, array.dtype.name)), damage)


class _Callback(_Declaration):
    def __init__(self, declared: list[str], is_several: bool, stack: tuple[Span, ...], converts: bool) -> None:
        super().__init__("callback", stack)
        self._declared, self._is_several = declared, is_several
        self._converts = converts  # `py_function` converts what is not yet a tensor, and `numpy_function` nothing
        self._known: dict[object, Evidence] = {}

    def checked(self, result: Any) -> Any:
        """The callback's result, or its repair."""
        is_several = isinstance(result, (list, tuple))
        values = list(result) if is_several else [result]
        if len(values) != len(self._declared) or any(value is None for value in values):
            return result
        actual = [self._dtype_taken(at, value) for at, value in enumerate(values)]
        if actual == self._declared:
            return result
        components = tuple(
            Component(self._path(at), declared, dtype, values=facts.values_of(value) if dtype != declared else None)
            for at, (declared, dtype, value) in enumerate(zip(self._declared, actual, values, strict=True))
        )
        key = tuple((each.actual, each.values and each.values.band) for each in components)
        found = WrongDeclaration(self._contract(*components), gives_tensors=self._converts)
        evidence = self._known.setdefault(key, self._evidence(found))
        error = "Tensor conversion requested dtype" if self._converts else "value returned by pyfunc"
        if active.host.judge(evidence, TypeError(error)) is None:
            return result
        mended = [
            value
            if each.fits
            else schemas.converted(value if tf.is_tensor(value) else np.asarray(value), each.declared)
            for value, each in zip(values, components, strict=True)
        ]
        return mended if is_several else mended[0]

    def _dtype_taken(self, at: int, value: Any) -> str:
        declared = self._declared[at]
        if tf.is_tensor(value):
            return schemas.dtype_of(value) or declared
        if not schemas.is_in_memory(value):
            return declared
        array = np.asarray(value)
        if self._converts and (coerced := self._coercion(self._path(at), declared, array)):
            active.host.judge(self._evidence(coerced))
        return declared if self._converts or array.dtype.kind == "O" else schemas.dtype_of(array) or declared

    def _path(self, at: int) -> tuple[int, ...]:
        return (at,) if self._is_several else ()

    def _evidence(self, found: Declared) -> Evidence:
        return Evidence(found, "callback", self._stack, framework="tensorflow")


def _from_generator(make: Function, generator: Any, *args: Any, **kwargs: Any) -> Any:
    stack = _stack_of_call(("from_generator",)) if callable(generator) else ()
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


class _Signature(_Declaration):
    def __init__(self, structure: Any, stack: tuple[Span, ...]) -> None:
        super().__init__("generator", stack)
        self._structure = structure
        self._specs = list(datasets.leaves(structure))
        # NumPy converts the element, unless a ragged or sparse component, or a lone one of unknown rank, sends it to
        # `convert_to_tensor`, which casts only arrays.
        is_lone_unknown = isinstance(structure, tf.TensorSpec) and structure.shape.rank is None
        self._is_strict = is_lone_unknown or not all(isinstance(spec, tf.TensorSpec) for _, spec in self._specs)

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
        if actual != declared and (coerced := self._coercion(path, declared, array)):
            self._judge(coerced, source)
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
    is_fed = any(frame.module.startswith("keras.") and frame.module.endswith(_KERAS_ADAPTERS) for frame in inner)
    if not is_fed or call is None or callee_name(call.node) not in _KERAS_PASSES:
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
