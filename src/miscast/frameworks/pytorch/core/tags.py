"""What a tensor carries: its link, and whether it is pinned.

The record is the storage's own Python object, so views and `.data` share it, and it is freed with the storage.
"""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any
from weakref import ref

import torch
from torch import Tensor
from torch.nn import Parameter

from miscast.frameworks.common.lineage import Link, link
from miscast.frameworks.common.patches import Patches
from miscast.model.origins import How
from miscast.source.sites import here_with_callers

PLAIN_TYPES = frozenset({Tensor, Parameter})

unseen = torch._C.DisableTorchFunction
"""Inside `with unseen():`, neither a function mode nor a tensor subclass sees what is called."""

TensorBase: Any = torch._C.TensorBase
is_transformed = torch._C._functorch.is_functorch_wrapped_tensor

_untyped_storage = TensorBase.untyped_storage
_link_on = attrgetter("_miscast_link")

_allocated: set[ref[Any]] = set()  # the live storages that are not on the CPU; like their links, it outlasts a run
_free = _allocated.discard
on_link: Callable[[Any, Link | None], None] | None = None  # is given each storage that gets one


def install(patches: Patches, is_virtual: bool) -> None:
    patches.set_all(torch.UntypedStorage, _miscast_link=None, _miscast_hides_device=is_virtual)
    if torch.__version__ < "2.10":
        from miscast.frameworks.pytorch.core import old_storages

        old_storages.install(patches)


def storage_of(tensor: Tensor) -> Any:
    """The storage that holds the tensor's values, or None where there is none to reach."""
    with unseen():
        while is_transformed(tensor):
            tensor = torch._C._functorch.get_unwrapped(tensor)
        is_plain = type(tensor) in PLAIN_TYPES  # a subclass may compute its layout, and fail to while it is built
        if not is_plain and (inner := _wrapped_by(tensor)) is not None:
            return storage_of(inner)
        try:
            if is_plain and tensor.is_sparse:
                tensor = tensor._values()
            elif is_plain and tensor.layout is not torch.strided:
                with torch.no_grad():
                    tensor = tensor.values()
            return _untyped_storage(tensor)
        except RuntimeError:
            return None


def _wrapped_by(subclass: Any) -> Tensor | None:
    """The first tensor inside a wrapper subclass, such as a jagged or a distributed tensor."""
    try:
        inner = getattr(subclass, subclass.__tensor_flatten__()[0][0])
    except (AttributeError, IndexError):  # no wrapper, or one that is still being built
        return None
    return inner if isinstance(inner, Tensor) else None


def parts_of(subclass: Any) -> dict[str, Tensor]:
    """The tensors inside a wrapper subclass, by name."""
    try:
        parts = {name: getattr(subclass, name) for name in subclass.__tensor_flatten__()[0]}
    except AttributeError:
        return {}
    return {name: part for name, part in parts.items() if isinstance(part, Tensor)}


def link_of(tensor: Tensor) -> Link | None:
    try:
        if type(tensor) in PLAIN_TYPES:
            return _untyped_storage(tensor)._miscast_link  # type: ignore[no-any-return]
    except (RuntimeError, AttributeError):
        pass
    return storage_link(storage_of(tensor))


def links_of(tensors: list[Tensor]) -> set[Link | None]:
    """The distinct links of many plain tensors, at a fraction of the cost of asking each."""
    try:
        return set(map(_link_on, map(_untyped_storage, tensors)))
    except RuntimeError:
        return set(map(link_of, tensors))


def set_link(tensor: Tensor, chain: Link | None) -> None:
    try:
        storage = _untyped_storage(tensor) if type(tensor) in PLAIN_TYPES else storage_of(tensor)
    except RuntimeError:
        storage = storage_of(tensor)
    if storage is not None:
        set_storage_link(storage, chain)


def unlinked_storage(tensor: Tensor) -> Any:
    """The tensor's storage, if it has no link yet. Reaching a storage costs, so the fast path does it once."""
    try:
        storage = _untyped_storage(tensor) if type(tensor) in PLAIN_TYPES else storage_of(tensor)
    except RuntimeError:
        storage = storage_of(tensor)
    return storage if getattr(storage, "_miscast_link", None) is None else None


def set_storage_link(storage: Any, chain: Link | None) -> None:
    storage._miscast_link = chain
    if chain is not None and chain.device != "cpu":
        _allocated.add(ref(storage, _free))
    if on_link:
        on_link(storage, chain)


def storage_link(storage: Any) -> Link | None:
    return getattr(storage, "_miscast_link", None)


def revived(reference: Callable[[], Any]) -> Any:
    """The storage or tensor behind a weak reference. Untold, PyTorch 2.9 may free it while it is in use, and crash."""
    if (found := reference()) is not None:
        with unseen():
            found._fix_weakref()
    return found


def storages_off_the_cpu() -> Iterator[Any]:
    """The live storages that have a link, and have at some time been off the CPU."""
    for reference in _allocated.copy():
        if (storage := revived(reference)) is not None and storage_link(storage) is not None:
            yield storage


def is_pinned(tensor: Tensor) -> bool:
    return getattr(storage_of(tensor), "_miscast_pinned", False)


def pin(tensor: Tensor) -> None:
    if (storage := storage_of(tensor)) is not None:
        storage._miscast_pinned = True


def shares_storage(tensor: Tensor, others: list[Tensor]) -> bool:
    storage = storage_of(tensor)
    return storage is not None and any(storage_of(other) is storage for other in others)


def has_alias(tensor: Tensor) -> bool:
    """Whether another live tensor has the same storage. The tensor and the storage's Python object count two."""
    storage = storage_of(tensor)
    return storage is not None and torch._C._storage_Use_Count(storage._cdata) > 2


def dtype_of(tensor: Tensor) -> torch.dtype:
    if type(tensor) in PLAIN_TYPES:
        return tensor.dtype
    with unseen():  # a subclass may override the property, and may not be ready to answer
        return TensorBase.dtype.__get__(tensor)  # type: ignore[no-any-return]


def real_device_of(tensor: Tensor) -> str:
    with unseen():
        return "cpu" if tensor.is_cpu else str(tensor.device)


def device_of(tensor: Tensor) -> str | None:
    """The device that the program believes the tensor is on, or None when that is unknown."""
    if not getattr(torch.UntypedStorage, "_miscast_hides_device", False):
        return real_device_of(tensor)
    chain = link_of(tensor)
    if chain is not None:
        return chain.device
    real = real_device_of(tensor)
    return None if real == "cpu" else real


def record(tensor: Tensor, how: How, operation: str, device: str | None, parent: Link | None = None) -> None:
    """Add a step, at the user's current line, to the history of the tensor and of all that share its storage."""
    set_link(tensor, link(how, operation, here_with_callers(), dtype_of(tensor), device, parent))
