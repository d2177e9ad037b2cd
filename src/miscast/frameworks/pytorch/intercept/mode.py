"""The one function mode, through which every tensor operation passes."""

import threading
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import modestack
from miscast.frameworks.pytorch.core.calls import Args, Function, Handler, Kwargs, call_through
from miscast.frameworks.pytorch.diagnosis import failures, observers
from miscast.frameworks.pytorch.intercept import compilers, constructors, foreach, gradients, optimizers, warning_places
from miscast.frameworks.pytorch.intercept.handlers import handler_for
from miscast.frameworks.pytorch.virtual import dispatch_checks
from miscast.frameworks.pytorch.virtual.ops import autocast


class _Handlers(dict[Function, Handler]):
    installed = False

    def __missing__(self, func: Function) -> Handler:
        if not self.installed:  # a thread that outlives the watched run keeps the mode
            return call_through
        self[func] = handler = observers.observed(func, handler_for(func))
        return handler


class _HasOwnOverride(dict[tuple[type, ...], bool]):
    def __missing__(self, types: tuple[type, ...]) -> bool:
        overrides = (getattr(cls, "__torch_function__", None) for cls in types)
        self[types] = found = any(getattr(each, "__func__", each) not in _STOCK_OVERRIDES for each in overrides)
        return found


_STOCK_OVERRIDES = (None, vars(Tensor)["__torch_function__"].__func__, torch._C._disabled_torch_function_impl)
_handlers, _has_own_override = _Handlers(), _HasOwnOverride()
handler_of = _handlers.__getitem__


class WatchMode(TorchFunctionMode):
    def __torch_function__(self, func: Function, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        if types and _has_own_override[types] and torch._C._is_torch_function_enabled():
            return NotImplemented  # the operand's class goes first, with the mode on, and what it calls comes back here
        handler = _handlers[func]
        if kwargs is None:
            kwargs = {}
        if handler is call_through:
            return func(*args, **kwargs)
        try:
            return handler(func, args, kwargs)
        except Exception as error:
            result = failures.recover(error, handler, func, args, kwargs)
            if result is failures.UNREPAIRED:
                raise
            return result


modestack.ours = WatchMode()


def install(patches: Patches) -> None:
    for part in (autocast, compilers, constructors, foreach, gradients, dispatch_checks, optimizers, warning_places):
        part.install(patches)
    patches.wrap(threading.Thread, "_bootstrap_inner", _run_thread)
    _handlers.installed = True
    modestack.enter()
    patches.on_undo(_stop)


def _stop() -> None:
    modestack.leave()
    _handlers.installed = False
    _handlers.clear()
    _has_own_override.clear()


def _run_thread(bootstrap: Function, thread: threading.Thread) -> None:
    """The stack of modes is per thread."""
    with modestack.resumed():
        bootstrap(thread)
