"""What a capture has recorded. A graph knows addresses and not tensors, so its operands are places in storages."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.pytorch.core import dispatch, tags
from miscast.frameworks.pytorch.core.calls import Function, tensors_in
from miscast.frameworks.pytorch.virtual import gaps
from miscast.frameworks.pytorch.virtual.device import capture


class Block:
    """A storage. One that the capture made is held weakly, so that its memory is free between replays."""

    def __init__(self, storage: Any, is_made: bool) -> None:
        self.find: Callable[[], Any] = partial(tags.revived, weakref.ref(storage)) if is_made else lambda: storage
        self.size, self._tags = storage.nbytes(), vars(storage)

    @property
    def stays_on_the_host(self) -> bool:
        """A graph reaches pinned memory. For a result, this is known only when its call has returned."""
        chain = self._tags.get("_miscast_link")
        return chain is not None and chain.device == "cpu" and not self._tags.get("_miscast_pinned")


@dataclass(frozen=True)
class Place:
    block: Block
    dtype: torch.dtype
    geometry: tuple[int, tuple[int, ...], tuple[int, ...]]  # offset, shape and strides
    is_conjugate: bool

    @classmethod
    def of(cls, tensor: Tensor, block: Block) -> "Place":
        return cls(block, tensor.dtype, _geometry(tensor), tensor.is_conj())

    def within(self, storage: Any) -> Tensor:
        tensor = tensor_on(storage, self.dtype, *self.geometry)
        return tensor.conj() if self.is_conjugate else tensor


@dataclass
class Step:
    kernel: Function
    arguments: tuple[Any, dict[str, Any]]  # with a place for each tensor
    results: list[Place | None]  # None for one that is no new memory
    used: set[Block]
    changed: set[Block]


class Tape:
    def __init__(self, steps: list[Step], optimizers: list[Any]) -> None:
        self._steps, self._optimizers = _needed(steps), optimizers
        self._last_use = {block: step for step in self._steps for block in step.used | step.changed}

    def replay(self) -> None:
        for optimizer in self._optimizers:
            capture.on_replayed_step(optimizer)
        temporaries: dict[Block, Any] = {}
        with as_a_kernel():
            for step in self._steps:
                _run(step, temporaries)
                for block in step.used | step.changed:
                    if self._last_use[block] is step:
                        temporaries.pop(block, None)


@contextmanager
def as_a_kernel() -> Iterator[None]:
    with tags.unseen(), dispatch.without_autocast(), torch.no_grad():
        yield


def tensor_on(storage: Any, dtype: torch.dtype, *geometry: Any) -> Tensor:
    with dispatch.past_the_layer():
        return torch.empty(0, dtype=dtype).set_(storage, *geometry)


def _needed(steps: list[Step]) -> list[Step]:
    """Leaves out the CPU's own work, and that whose results nothing can see, such as our checks of values."""
    needed: list[Step] = []
    used: set[Block] = set()
    for step in reversed(steps):
        blocks = (block for block in step.changed if not block.stays_on_the_host)
        if any(block in used or block.find() is not None for block in blocks):
            needed.append(step)
            used |= step.used
    return needed[::-1]


def _run(step: Step, temporaries: dict[Block, Any]) -> None:
    args, kwargs = _tensors_for(step.arguments, temporaries)
    results = tensors_in((step.kernel(*args, **kwargs),))
    for place, result in zip(step.results, results, strict=True):
        if place is None:
            continue
        if result.shape != place.geometry[1]:
            gaps.refuse("a CUDA graph with an operator whose result's shape depends on values")
        if (storage := place.block.find()) is not None:
            _write(place, storage, result)
        elif _geometry(result) == place.geometry:
            temporaries[place.block] = result.untyped_storage()
        else:
            storage = temporaries[place.block] = result.new_empty(place.block.size, dtype=torch.uint8).untyped_storage()
            _write(place, storage, result)


def _write(place: Place, storage: Any, result: Tensor) -> None:
    if result.numel():
        place.within(storage).copy_(result)


def _tensors_for(value: Any, temporaries: dict[Block, Any]) -> Any:
    if isinstance(value, Place):
        return value.within(temporaries[value.block] if value.block in temporaries else value.block.find())
    if type(value) in (list, tuple):
        return type(value)(_tensors_for(item, temporaries) for item in value)
    if type(value) is dict:
        return {key: _tensors_for(item, temporaries) for key, item in value.items()}
    return value


def _geometry(tensor: Tensor) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    return int(tensor.storage_offset()), tensor.shape, tensor.stride()
