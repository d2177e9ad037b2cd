"""Chooses how each PyTorch function is intercepted. A handler runs with the mode off."""

import torch

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import machine
from miscast.frameworks.pytorch.core.calls import Function, Handler, call_through, name_of
from miscast.frameworks.pytorch.intercept import factories, foreach, gradients, indexing, moves, operators
from miscast.frameworks.pytorch.virtual.api import properties

# These make no tensor, take any device and hold no fault of ours, and programs call them all the time.
_QUERIES = frozenset({
    "__len__", "__hash__", "__reduce_ex__", "__setstate__", "_has_compatible_shallow_copy_type", "_is_view",
    "data_ptr", "dim", "element_size", "is_complex", "is_contiguous", "is_floating_point", "is_same_size",
    "is_set_to", "ndimension", "nelement", "numel", "size", "storage", "storage_offset", "stride", "untyped_storage",
    "_set_grad_enabled", "_record_function_enter_new", "_record_function_exit",
})  # fmt: skip

_registered: dict[Function, Handler] = {}


def register(patches: Patches, func: Function, handler: Handler) -> None:
    """Intercept `func` with `handler(func, args, kwargs)`, which runs with the mode off. Call it while installing."""
    _registered[func] = handler
    patches.on_undo(lambda: _registered.pop(func, None))


def handler_for(func: Function) -> Handler:
    special = _registered.get(func) or gradients.HANDLERS.get(func) or moves.HANDLERS.get(func)
    if special is None and machine.virtual:
        special = properties.HANDLERS.get(func) or indexing.HANDLERS.get(func)
    if special is not None:
        return special
    name = name_of(func).partition(".")[0]  # an operator overload is named like `add.Tensor`
    is_property = getattr(func, "__name__", "") in ("__get__", "__set__", "__delete__")
    if is_property or name in _QUERIES or func in (torch.device, torch._C._nn._parse_to):
        return call_through
    if name.startswith("_foreach_"):
        return foreach.handler(name)
    if factories.is_factory(func, name):
        return factories.handler(name)
    return operators.handler(name)
