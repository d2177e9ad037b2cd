"""What a data loader's default collation was given, in the terms of the user's dataset."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from miscast.model.places import Span
from miscast.source import definitions
from miscast.source.files import Code, source_file
from miscast.source.flow import part_of, results_of
from miscast.source.frames import Frame, inside_libraries, stored_attributes, stored_items
from miscast.source.ownership import IS_USER_FILE, absolute_path

MAX_DEPTH = 4
_MODULE = "torch.utils.data._utils.collate"

Keys = tuple[str | int, ...]


@dataclass(frozen=True)
class Collation:
    samples: dict[Any, Any]  # by position in the batch
    field: list[Any]  # the part of each sample that was being joined
    dataset: Any

    def name_of(self, value: Any) -> str | None:
        if (keys := self._keys_to(value)) is None:
            return "the batch" if isinstance(value, Tensor) else None
        sample, *inner = keys
        parts = [f"`{key}`" if str(key).isidentifier() else f"item {key if type(key) is int else '?'}" for key in inner]
        return " of ".join([*reversed(parts), f"sample {sample}"])

    def returned_as(self, value: Any) -> Span | None:
        """The expression for the value in the dataset's `__getitem__`, if that has one `return`."""
        keys, results = self._keys_to(value), results_of(_getter_of(self.dataset))
        part = part_of(results[0], keys[1:]) if keys and len(results) == 1 else None
        return part.span if part else None

    def _keys_to(self, value: Any) -> Keys | None:
        return next(_ways_to(value, self.samples, ()), None)


def running_in(frames: list[Frame]) -> Collation | None:
    """The frames' names for what they hold are private to PyTorch."""
    inside = inside_libraries(frames)
    batches = [frame.variables["batch"] for frame in inside if frame.module == _MODULE and "batch" in frame.variables]
    if not batches:
        return None
    owners = (stored_attributes(frame.variables.get("self")) for frame in inside if frame.function == "fetch")
    dataset = next((owner.get("dataset") for owner in owners), None)
    return Collation(stored_items(batches[-1]), list(stored_items(batches[0]).values()), dataset)


def _ways_to(wanted: Any, items: dict[Any, Any], keys: Keys) -> Iterator[Keys]:
    for key, item in items.items():
        if item is wanted or _is_made_of(wanted, item):
            yield (*keys, key)
        elif len(keys) < MAX_DEPTH:
            yield from _ways_to(wanted, stored_items(item), (*keys, key))


def _is_made_of(tensor: Any, array: Any) -> bool:
    """The loader has turned each array into a tensor with the same memory."""
    if type(tensor) is not Tensor or type(array).__name__ != "ndarray":
        return False
    return tensor.layout is torch.strided and tensor.data_ptr() == array.__array_interface__["data"][0]


def _getter_of(dataset: Any) -> Code | None:
    for _ in range(MAX_DEPTH):  # through a `Subset`
        getter = getattr(type(dataset), "__getitem__", None)
        if isinstance(getter, FunctionType) and IS_USER_FILE[getter.__code__.co_filename]:
            file = source_file(absolute_path(getter.__code__.co_filename))
            owner = definitions.class_named(file, getter.__qualname__.rpartition(".")[0])
            return definitions.methods(owner).get("__getitem__") if owner else None
        dataset = stored_attributes(dataset).get("dataset")
    return None
