"""Plain facts about a live tensor, array or collection."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.common import contents, fine_steps
from miscast.frameworks.common.lineage import steps_of
from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.core.pieces import PIECE, pieces_of
from miscast.frameworks.pytorch.dry.limits import can_be_read
from miscast.model.facts import Holds
from miscast.model.operands import Container, Operand, Role, Values
from miscast.source.frames import stored_items


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def is_array(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, (numpy.ndarray, numpy.generic))


def describe(value: Any, parameter: str, role: Role = Role.DATA) -> Operand:
    if is_array(value):
        return Operand(
            parameter,
            value.dtype.name,
            tuple(value.shape),
            "cpu",
            role,
            "array",
            values=_of_plain_numbers(value) if value.dtype.kind in "OUS" else None,
        )
    if not isinstance(value, Tensor):
        return Operand(
            parameter,
            type(value).__name__,
            role=role,
            container=_container(value),
            values=_of_plain_numbers(value) if isinstance(value, list | tuple) else None,
        )
    with tags.unseen():
        return Operand(
            parameter,
            dtype_name(value.dtype),
            None if value.is_nested else tuple(value.shape),
            tags.device_of(value),
            role,
            requires_grad=value.requires_grad,
            is_view=value._is_view(),
            is_shared=role is Role.DESTINATION and tags.has_alias(value),
            values=None if role is Role.WEIGHT else summarise(_whole(value) if role is Role.DESTINATION else value),
            history=steps_of(tags.link_of(value)),
        )


def _of_plain_numbers(collection: Any) -> Values | None:
    try:
        with tags.unseen():
            numbers = collection.astype(float) if is_array(collection) else collection
            return summarise(torch.tensor(numbers, dtype=torch.float64, device="cpu"))
    except (TypeError, ValueError, RuntimeError, OverflowError):  # it holds something else
        return None


def _whole(tensor: Tensor) -> Tensor:
    """A view can get another dtype only with the rest of its base."""
    return tensor if tensor._base is None else tensor._base


def summarise(tensor: Tensor) -> Values | None:
    """None where there are no real numbers to read."""
    try:
        with tags.unseen():
            if tensor.is_complex() or tensor.numel() == 0 or not can_be_read(tensor):
                return None
            found = Values.of_all(_of_a_piece(piece) for (piece,) in pieces_of(tensor))
            if found is not None and tensor.dtype is torch.float64 and _would_blur(tensor.detach()):
                return replace(found, has_fine_steps=True)
            return found
    except RuntimeError:  # meta, sparse, quantized and batched tensors
        return None


def _of_a_piece(numbers: Tensor) -> Values | None:
    if not numbers.is_floating_point():
        numbers = numbers.long() if numbers.dtype is not torch.uint8 else numbers
        return Values(numbers.min().item(), numbers.max().item())
    if not len(numbers := numbers[numbers.isfinite()]):
        return None
    fractions = numbers[numbers != numbers.trunc()]
    return Values(numbers.min().item(), numbers.max().item(), fractions[0].item() if len(fractions) else None)


def _would_blur(numbers: Tensor) -> bool:
    rows = numbers[: fine_steps.ROWS_READ] if numbers.dim() else numbers[None]
    columns = (torch.stack(pieces) for pieces in pieces_of(*rows, size=PIECE // fine_steps.ROWS_READ))
    return any(fine_steps.are_lost(each, each.float()) for each in columns)


def contents_of(value: Any) -> Holds | None:
    """What a collection or an object array holds."""
    is_objects = is_array(value) and value.dtype.kind in "OUS"
    items = list(value.flat) if is_objects else list(stored_items(value).values())
    return "tensors" if items and all(isinstance(item, Tensor) for item in items) else contents.contents_of(items)


def _container(value: object) -> Container:
    if isinstance(value, Mapping):
        return "dict"
    if isinstance(value, (list, tuple)):
        return "list" if isinstance(value, list) else "tuple"
    return "other"
