"""The symptom that the rules know for each reading of a PyTorch error."""

import torch

from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.diagnosis.call_operands import Slot
from miscast.messages.frameworks import framework_of
from miscast.messages.message import suspect
from miscast.model import facts
from miscast.model.facts import DeviceFault, DtypeFault, Facts, ShapeFault
from miscast.model.readings import Fault, Reading

_BY_KIND: dict[str, type[Facts]] = {"device": DeviceFault, "shape": ShapeFault}
_BY_FAULT: dict[Fault, type[Facts] | None] = {
    "autocast-unsafe": facts.AutocastUnsafe,
    "claimed": facts.Raised,
    "cuda-after-fork": facts.CudaAfterFork,
    "generator-device": facts.GeneratorDevice,
    "gpu-to-numpy": facts.GpuToNumpy,
    "half-gradients": facts.AutocastUnsafe,
    "legacy-constructor": facts.LegacyConstructor,
    "meta-tensor": None,  # no conversion gives it values
    "missing-device": facts.MissingDevice,
    "no-float64": facts.NoFloat64,
    "non-leaf": facts.NonLeaf,
    "not-a-tensor": None,  # the array is found afterwards, in the traceback
    "object-array": facts.ObjectArray,
    "pinned-gpu-tensor": facts.PinnedGpuTensor,
    "replica-device": facts.ReplicaDevice,
    "saved-on-gpu": facts.MissingDevice,
    "scalar-overflow": facts.ScalarOverflow,
    "text-array": facts.ObjectArray,
}


def reading_of(error: BaseException) -> Reading | None:
    may_be_pytorchs = isinstance(error, (RuntimeError, TypeError, ValueError, IndexError, AssertionError))
    is_judged = isinstance(error, torch.OutOfMemoryError)  # by the count of memory, if there is one
    return suspect(str(error)) if may_be_pytorchs and not is_judged else None


def symptom_of(error: BaseException) -> type[Facts] | None:
    reading = reading_of(error)
    if reading is None:
        return None
    if reading.fault in ("object-array", "text-array") and framework_of(str(error), None) != "torch":
        return None  # NumPy and pandas refuse such arrays too, where no tensor is meant
    # "start must be an 0-dim integral Tensor": only trying casts can tell, so that comes first.
    may_be_cast = reading.kind == "shape" and reading.speaks_of("dtype")
    return _BY_FAULT.get(reading.fault, DtypeFault if may_be_cast else _BY_KIND.get(reading.kind, DtypeFault))


def is_confirmed(symptom: type[Facts], error: BaseException) -> bool:
    """Whether the message states this mismatch, for when no experiment can tell."""
    reading = reading_of(error)
    return reading is not None and not reading.is_guess and _BY_KIND.get(reading.kind, DtypeFault) is symptom


def demanded_device(error: BaseException) -> str | None:
    """Where the operation wants one of its operands, wherever the others are."""
    reading = reading_of(error)
    if reading is None or reading.fault != "demanded-device":
        return None
    if reading.wanted == "cpu":
        return "cpu"
    return f"cuda:{torch.cuda.current_device()}" if torch.cuda.is_available() else None


def corrected(symptom: type[Facts], error: BaseException, operation: str, slots: list[Slot]) -> type[Facts]:
    """The operands may show another kind of fault than the words do. Call this with the function mode off."""
    reading = reading_of(error)
    if reading is not None and reading.speaks_of("device") and reading.speaks_of("dtype"):
        # "params and grads must have same dtype, device, and layout"
        devices = {tags.device_of(slot.value) for slot in slots} - {None}
        return symptom if not devices else DtypeFault if len(devices) == 1 else DeviceFault
    if symptom is ShapeFault and operation == "__getitem__" and _has_bytes_as_indices(slots):
        return DtypeFault
    return symptom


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
