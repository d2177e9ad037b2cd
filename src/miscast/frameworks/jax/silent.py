"""Hooks for the faults that raise nothing. Until a value looks wrong they do as little as they can."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import numpy as np

from miscast.frameworks.common import active, guard, sampling
from miscast.frameworks.common.patches import Function, Patches
from miscast.frameworks.jax import facts, internals, narrowing
from miscast.source.sites import here

_STORING = frozenset({"scatter", "scatter_add", "scatter_sub"})
_NARROW = {np.dtype(name): name for name in ("float32", "int32")}
_WIDE = frozenset(map(np.dtype, ("float64", "int64", "uint64")))


def install(patches: Patches, on_use: Callable[[], bool]) -> None:
    canonicalize, is_used = internals.dtypes.canonicalize_value, False

    def canonicalize_value(value: Any) -> Any:
        nonlocal is_used
        is_used = is_used or on_use()
        if type(value) is np.ndarray and value.dtype in _WIDE:
            _check_narrowing(value)
        return canonicalize(value)

    patches.set(internals.dtypes, "canonicalize_value", canonicalize_value)
    patches.wrap(internals.scatter, "_scatter_update", _scatter)
    patches.wrap(jax.numpy, "full_like", _full_like)
    patches.set(internals.array_constructors, "array", _watching(internals.array_constructors.array))
    patches.set(jax.numpy, "array", internals.array_constructors.array)


def _watching(array: Function) -> Function:
    """A list, or an array with a dtype asked for, is narrowed by NumPy before JAX canonicalizes it."""

    @wraps(array)
    def hook(object: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        if type(object) is np.ndarray and (object.dtype not in _WIDE or (dtype is None and not kwargs.get("device"))):
            return array(object, dtype, *args, **kwargs)
        result = array(object, dtype, *args, **kwargs)
        if not isinstance(object, jax.Array) and result.ndim and result.dtype in _NARROW:
            _check_narrowing(object, _NARROW[result.dtype])
        return result

    return hook


def _check_narrowing(data: Any, dtype: str | None = None) -> None:
    if guard.state.busy or (dtype is None and facts.is_64_bit_mode()):
        return
    if _is_due((getattr(data, "shape", None), getattr(data, "dtype", None))):
        with guard.investigating():
            if loss := narrowing.loss_in(data, dtype):
                from miscast.frameworks.jax import gather

                if evidence := gather.narrowed(data, loss):
                    active.host.judge(evidence)


def _scatter(original: Function, array: Any, index: Any, values: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(array, index, values, *args, **kwargs)
    # The operation runs on floats and only its result is cast, so `multiply(0.5)` may lose nothing.
    if args and getattr(args[0], "__name__", "") in _STORING:
        _check_truncation(result, "set", (array, index, values))
    return result


def _full_like(original: Function, a: Any, fill_value: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(a, fill_value, *args, **kwargs)
    if not args and kwargs.get("dtype") is None:
        _check_truncation(result, "full_like", (a, fill_value))
    return result


def _check_truncation(result: Any, operation: str, args: tuple[Any, ...]) -> None:
    given = args[-1]
    is_float = type(given) is float or "float" in getattr(getattr(given, "dtype", None), "name", "")
    if is_float and "int" in result.dtype.name and not guard.state.busy and _is_due(operation):
        with guard.investigating():
            from miscast.frameworks.jax import gather

            if evidence := gather.truncated(operation, args):
                active.host.judge(evidence)


def _is_due(what: object) -> bool:
    site = here(2)
    return site is not None and sampling.is_due((site, what))
