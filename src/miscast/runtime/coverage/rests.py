"""Calls of libraries that run much Python, and none of the program's. Traced, they would take three times as long."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from miscast.frameworks.common import line_tracing
from miscast.runtime.interpreter.hooks import wrap_on_import
from miscast.source.ownership import IS_USER_FILE

_RESTS = {
    "matplotlib.figure": "Figure.savefig Figure.tight_layout",
    "tensorflow.python.framework.auto_control_deps": "AutomaticControlDependencies.__exit__",
    "tensorflow.python.framework.op_def_library": "_apply_op_helper",
    "tf_keras.src.optimizers.optimizer": "_BaseOptimizer._update_step",
    "transformers.tokenization_utils_base": "PreTrainedTokenizerBase.__call__ PreTrainedTokenizerBase.encode",
}


class _HasUsersMethods(dict[type, bool]):
    """By a subclass, or by a patch."""

    def __missing__(self, cls: type) -> bool:
        members = (member for base in cls.__mro__ for member in vars(base).values())
        functions = (member for member in members if type(member) is FunctionType)
        self[cls] = found = any(IS_USER_FILE[function.__code__.co_filename] for function in functions)
        return found


_HAS_USERS_METHODS = _HasUsersMethods()


def install() -> None:
    for module, names in _RESTS.items():
        wrap_on_import(module, names, _rest)


def _rest(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    hook = None if args and _HAS_USERS_METHODS[type(args[0])] else line_tracing.pause()
    try:
        return function(*args, **kwargs)
    finally:
        line_tracing.resume(hook)
