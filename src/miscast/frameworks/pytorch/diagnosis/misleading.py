"""Errors whose words point at one kind of fault, while their operands show another."""

import torch

from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.diagnosis import symptoms
from miscast.frameworks.pytorch.diagnosis.call_operands import Slot
from miscast.model.facts import DeviceFault, DtypeFault, Facts, ShapeFault


def corrected(symptom: type[Facts], error: BaseException, operation: str, slots: list[Slot]) -> type[Facts]:
    """Call this with the function mode off."""
    if symptom is DeviceFault and _are_on_one_device(slots) and symptoms.demanded_device(error) is None:
        # "params and grads must have same dtype, device, and layout"
        return DtypeFault if symptoms.speaks_of_dtypes(error) else symptom
    if symptom is ShapeFault and operation == "__getitem__" and _has_bytes_as_indices(slots):
        return DtypeFault
    return symptom


def _are_on_one_device(slots: list[Slot]) -> bool:
    return len({tags.device_of(slot.value) for slot in slots} - {None}) == 1


def _has_bytes_as_indices(slots: list[Slot]) -> bool:
    """In `palette[labels]`, uint8 labels are taken for a mask of the wrong shape. A mask has at most two values."""
    if len(slots) != 2 or slots[1].address != (1,):
        return False
    table, index = (slot.value for slot in slots)
    if index.dtype is not torch.uint8 or table.dim() == 0:
        return False
    try:
        values = index.unique().tolist()
    except RuntimeError:  # meta and batched tensors
        return False
    return len(values) > 2 and max(values) < len(table)
