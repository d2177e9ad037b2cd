"""The hooks of `--keep-going`, which make a failed call again with converted operands. The program's functions are
never called a second time, unless they are loop bodies without side effects."""

import sys
from functools import wraps
from types import FunctionType
from typing import Any

import jax

from miscast.frameworks.common import guard
from miscast.frameworks.common.patches import Function, Patches
from miscast.frameworks.jax import internals

_NAMESPACES = ("jax.lax", "jax.nn", "jax.numpy", "jax.numpy.fft", "jax.numpy.linalg", "jax.ops", "jax.random")
_BINARY = ("and", "or", "xor", "lshift", "rshift", "add", "sub", "mul", "truediv", "pow", "matmul")
_OPERATORS = (*_BINARY, *(f"r{name}" for name in _BINARY), "invert", "neg")
# JAX knows these by their identity when they are passed to a reduction, so their primitives are hooked in their place.
_REDUCERS = {
    name: f"{name.removeprefix('bitwise_')}_p"
    for name in ("add", "mul", "max", "min", "bitwise_and", "bitwise_or", "bitwise_xor")
}
_OF_JITTED_FUNCTIONS = ("lower", "trace", "eval_shape", "clear_cache")
_CONTROL = {"scan": "loops", "while_loop": "loops", "cond": "conditionals", "switch": "conditionals"}


def install(patches: Patches) -> None:
    for name in _NAMESPACES:
        namespace = sys.modules[name]
        for attribute, function in list(vars(namespace).items()):
            is_function = isinstance(function, FunctionType) or type(function).__name__ == "PjitFunction"
            is_special = namespace is jax.lax and attribute in (*_REDUCERS, *_CONTROL)
            if is_function and not attribute.startswith("_") and not is_special:
                hook = _hook(function, "operation")
                hook.__module__, hook.__qualname__ = name, attribute  # so that it can be pickled
                patches.set(namespace, attribute, hook)
    shared: list[tuple[Any, str]] = [(jax.numpy.ufunc, "__call__")]
    shared += [(internals.indexing, "rewriting_take"), (internals.scatter, "_scatter_update")]
    shared += [(getattr(jax.lax, primitive), "bind") for primitive in _REDUCERS.values()]
    array_classes = internals.array.ArrayImpl, internals.core.Tracer
    shared += [(kind, f"__{name}__") for kind in array_classes for name in _OPERATORS]
    for owner, name in shared:
        patches.set(owner, name, _hook(getattr(owner, name), "inner_operation"))
    patches.set(internals.pjit, "_run_python_pjit", _hook(internals.pjit._run_python_pjit, "jitted_call"))
    for name, home in _CONTROL.items():
        module = getattr(internals, home)
        patches.set(module, name, _hook(getattr(module, name), "control_flow"))
        patches.set(jax.lax, name, getattr(module, name))
    patches.set(jax, "jvp", _hook(jax.jvp, "operation"))
    for name in ("value_and_grad", "jacfwd", "jacrev"):
        patches.wrap(internals.api, name, lambda make, *args, **kwargs: _hook(make(*args, **kwargs), "gradient"))
        patches.set(jax, name, getattr(internals.api, name))


def _hook(function: Function, repair: str) -> Function:
    """`repair` names a method of `Repairs`, which takes too long to import before there is a failure."""

    @wraps(function)
    def hook(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            again = None
            if not guard.state.busy:
                with guard.investigating():
                    from miscast.frameworks.jax.repairs import Repairs

                    again = getattr(Repairs(error), repair)(hook, args, kwargs)
            if again is None:
                raise
        return again()

    # JAX drops its frames at the outermost boundary, so that has to be outside the hook.
    bounded: Function = internals.traceback_util.api_boundary(hook)
    for name in _OF_JITTED_FUNCTIONS:
        if hasattr(function, name):
            setattr(bounded, name, getattr(function, name))
    return bounded
