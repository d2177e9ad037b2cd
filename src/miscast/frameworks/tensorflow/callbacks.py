"""The results of `numpy_function` and `py_function`, against their `Tout`."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.ops import script_ops

from miscast.frameworks.common import active, arrays, guard
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.tensorflow import facts, schemas
from miscast.model.contracts import Component, Contract
from miscast.model.evidence import Evidence
from miscast.model.facts import Coerced, Declared, WrongDeclaration
from miscast.model.places import Span
from miscast.source.files import code_at
from miscast.source.frames import live_frames, user_stack
from miscast.source.syntax import callee_name

Call = Callable[..., Any]

_CALLBACKS = ("numpy_function", "py_function", "py_func")


def install(patches: Patches) -> None:
    patches.wrap(script_ops, "_internal_py_func", _py_func)


def stack_of_call(names: tuple[str, ...]) -> tuple[Span, ...]:
    """Empty unless the user's own line makes the call: libraries use these too, with declarations of their own."""
    with guard.investigating():
        stack = user_stack(live_frames())
        code = code_at(stack[0]) if stack else None
        if code is not None and callee_name(code.node) in names:
            return stack
    return ()


def _py_func(add: Call, func: Any, inp: Any, Tout: Any, *args: Any, **kwargs: Any) -> Any:
    is_several = isinstance(Tout, (list, tuple))
    declared = list(Tout) if is_several else [Tout]
    is_own = callable(func) and not str(getattr(func, "__module__", "")).startswith("tensorflow.")
    is_dense = not any(isinstance(each, tf.TypeSpec) for each in declared)
    stack = stack_of_call(_CALLBACKS) if is_own and is_dense else ()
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


class _Callback:
    def __init__(self, declared: list[str], is_several: bool, stack: tuple[Span, ...], converts: bool) -> None:
        self._declared, self._is_several, self._stack = declared, is_several, stack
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
        found = WrongDeclaration(Contract("callback", self._stack[0], components), gives_tensors=self._converts)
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
        if self._converts and at not in self._known and (damage := arrays.damage_from(array, declared)):
            component = Component(self._path(at), declared, array.dtype.name)
            self._known[at] = self._evidence(Coerced(Contract("callback", self._stack[0], (component,)), damage))
            active.host.judge(self._known[at])
        return declared if self._converts or array.dtype.kind == "O" else schemas.dtype_of(array) or declared

    def _path(self, at: int) -> tuple[int, ...]:
        return (at,) if self._is_several else ()

    def _evidence(self, found: Declared) -> Evidence:
        return Evidence(found, "callback", self._stack, framework="tensorflow")
