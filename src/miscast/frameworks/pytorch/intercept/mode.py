"""Puts the function mode on, with a handler for each PyTorch function. A handler runs with the mode off."""

import sys
import threading
import warnings
from functools import partial
from types import BuiltinFunctionType, FrameType, MethodDescriptorType, MethodWrapperType, WrapperDescriptorType
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.common import active, line_tracing
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import modestack
from miscast.frameworks.pytorch.core.backend import Backend
from miscast.frameworks.pytorch.core.calls import Args, Function, Handler, Kwargs, call_through, name_of
from miscast.frameworks.pytorch.core.observer import Observer
from miscast.frameworks.pytorch.core.op_specs import spec_of
from miscast.frameworks.pytorch.intercept import (
    compilers,
    constructors,
    factories,
    foreach,
    gradients,
    indexing,
    legacy_types,
    moves,
    operators,
    optimizers,
)
from miscast.frameworks.pytorch.virtual.api import properties
from miscast.frameworks.pytorch.virtual.backend import VirtualBackend

_NATIVE = (BuiltinFunctionType, MethodDescriptorType, MethodWrapperType, WrapperDescriptorType)
_PLAIN_MODULES = ("torch._tensor", "torch.functional", "torch.nn.functional", "torch.nn.init")
_CALLING_BACK = ("backward", "__deepcopy__", "__reduce_ex__", "triplet_margin_with_distance_loss")


class _Handlers(dict[Function, Handler]):
    def __init__(self, backend: Backend, observer: Observer) -> None:
        self._backend, self._observer = backend, observer
        self._special = gradients.handlers(backend, observer) | moves.handlers(backend)
        if isinstance(backend, VirtualBackend):
            self._special |= properties.handlers(backend.virtual) | indexing.handlers(backend)
            self._special[Tensor.__dlpack__] = backend.capsules.export

    def __missing__(self, func: Function) -> Handler:
        handler = self[func] = self._observer.observed(func, self._special.get(func) or self._by_name(func))
        return handler

    def _by_name(self, func: Function) -> Handler:
        name = name_of(func).partition(".")[0]  # an operator overload is named like `add.Tensor`
        is_property = getattr(func, "__name__", "") in ("__get__", "__set__", "__delete__")
        if is_property or spec_of(name).is_query or func is torch.device or name == "_parse_to":
            return call_through
        if name.startswith("_foreach_"):
            return partial(foreach.for_each, self._backend, name)
        if factories.is_factory(func, name):
            return partial(factories.make, self._backend, name)
        return operators.handler(self._backend, name)


class _StaysInPyTorch(dict[Function, bool]):
    """Whether a function runs none of the program's code, but for the callbacks that `source.untraceable` lists."""

    def __missing__(self, func: Function) -> bool:
        is_plain = getattr(func, "__module__", None) in _PLAIN_MODULES and name_of(func) not in _CALLING_BACK
        self[func] = stays = is_plain or isinstance(func, _NATIVE)
        return stays


def _untraced(serve: Function) -> Function:
    """Following lines through the mode and its handlers would double their time."""
    stays, pause, resume = _StaysInPyTorch(), line_tracing.pause, line_tracing.resume

    def __torch_function__(mode: Any, func: Function, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        hook = pause() if stays[func] else None
        try:
            return serve(mode, func, types, args, kwargs)
        finally:
            resume(hook)

    return __torch_function__


def install(patches: Patches, backend: Backend, observer: Observer) -> None:
    for part in (compilers, constructors, foreach, gradients, legacy_types):
        part.install(patches, backend, observer)
    optimizers.install(patches, backend)
    patches.wrap(warnings, "_showwarnmsg", _show_warning)
    bootstrap = vars(threading.Thread)["_bootstrap_inner"]  # the stack of modes is per thread
    patches.set(threading.Thread, "_bootstrap_inner", modestack.watching(bootstrap))
    handlers, overrides = _Handlers(backend, observer), modestack.HasOwnOverride()
    patches.set_all(modestack.ours, handlers=handlers, failed=observer.failed, has_own_override=overrides)
    if active.host.settings.dry and sys.version_info < (3, 12):
        patches.set(modestack.WatchMode, "__torch_function__", _untraced(modestack.WatchMode.__torch_function__))
    usual = vars(torch.nn.functional)["handle_torch_function"]
    patches.set(torch.nn.functional, "handle_torch_function", modestack.shortcut(usual))
    modestack.enter()
    patches.on_undo(modestack.leave)


def _show_warning(show: Function, warning: warnings.WarningMessage) -> None:
    """PyTorch blames a warning on its caller, which is now one of our handlers. This blames the program's line."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and (frame.f_code.co_filename, frame.f_lineno) != (warning.filename, warning.lineno):
        frame = frame.f_back
    if frame is not None and _is_ours(frame) and (caller := _caller_of(frame)) is not None:
        warning.filename, warning.lineno = caller.f_code.co_filename, caller.f_lineno
    show(warning)


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("miscast.frameworks.")


def _caller_of(frame: FrameType | None) -> FrameType | None:
    was_handed_over = False
    while frame is not None and ((hands_over := frame.f_code.co_name == "handle_torch_function") or _is_ours(frame)):
        was_handed_over |= hands_over
        frame = frame.f_back
    return frame.f_back if frame and was_handed_over else frame  # past the Python function that came to the mode
