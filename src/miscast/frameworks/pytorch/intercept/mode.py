"""Puts the function mode on, with a handler for each PyTorch function. A handler runs with the mode off."""

import threading
from functools import partial

import torch
from torch import Tensor

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import modestack
from miscast.frameworks.pytorch.core.backend import Backend
from miscast.frameworks.pytorch.core.calls import Function, Handler, call_through, name_of
from miscast.frameworks.pytorch.core.observer import Observer
from miscast.frameworks.pytorch.core.op_specs import spec_of
from miscast.frameworks.pytorch.intercept import (
    compilers,
    constructors,
    factories,
    foreach,
    gradients,
    indexing,
    moves,
    operators,
    optimizers,
    warning_places,
)
from miscast.frameworks.pytorch.virtual.api import properties
from miscast.frameworks.pytorch.virtual.backend import VirtualBackend


class _Handlers(dict[Function, Handler]):
    def __init__(self, backend: Backend, observer: Observer) -> None:
        self._backend, self._observer = backend, observer
        self._special = gradients.handlers(backend) | moves.handlers(backend)
        if isinstance(backend, VirtualBackend):
            self._special |= properties.handlers(backend.virtual) | indexing.handlers(backend)
            self._special[Tensor.__dlpack__] = backend.capsules.export

    def __missing__(self, func: Function) -> Handler:
        self[func] = handler = self._observer.observed(func, self._special.get(func) or self._by_name(func))
        return handler

    def _by_name(self, func: Function) -> Handler:
        name = name_of(func).partition(".")[0]  # an operator overload is named like `add.Tensor`
        is_property = getattr(func, "__name__", "") in ("__get__", "__set__", "__delete__")
        if is_property or spec_of(name).is_query or func in (torch.device, torch._C._nn._parse_to):
            return call_through
        if name.startswith("_foreach_"):
            return partial(foreach.for_each, self._backend, name)
        if factories.is_factory(func, name):
            return partial(factories.make, self._backend, name)
        return operators.handler(self._backend, name)


def install(patches: Patches, backend: Backend, observer: Observer) -> None:
    for part in (compilers, constructors, foreach, gradients):
        part.install(patches, backend, observer)
    optimizers.install(patches, backend)
    warning_places.install(patches)
    patches.wrap(threading.Thread, "_bootstrap_inner", _run_thread)
    handlers, overrides = _Handlers(backend, observer), modestack.HasOwnOverride()
    patches.set_all(modestack.ours, handlers=handlers, failed=observer.failed, has_own_override=overrides)
    modestack.enter()
    patches.on_undo(modestack.leave)


def _run_thread(bootstrap: Function, thread: threading.Thread) -> None:
    """The stack of modes is per thread."""
    with modestack.resumed():
        bootstrap(thread)
