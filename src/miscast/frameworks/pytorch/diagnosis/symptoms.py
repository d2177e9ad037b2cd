"""Sorts PyTorch's errors into the symptoms that the rules know."""

import re
from functools import lru_cache

import torch

from miscast.messages.message import classify
from miscast.model.facts import (
    AutocastUnsafe,
    CudaAfterFork,
    DeviceFault,
    DtypeFault,
    Facts,
    GeneratorDevice,
    GpuToNumpy,
    LegacyConstructor,
    MissingDevice,
    NoFloat64,
    NonLeaf,
    ObjectArray,
    PinnedGpuTensor,
    ReplicaDevice,
    ScalarOverflow,
    ShapeFault,
)

_SCALAR_TYPE = (
    r"\b(?:CPU|CUDA|MPS)?(?:Long|U?Int\d*|Short|Char|Byte|Bool|Half|BFloat16|Float|Double|Complex\w+)(?:Tensor|Type)?\b"
)
_DTYPE_WORDS = (
    r"(?i:dtype|scalar[ _]?type|data ?type|boolean|integral)|\btypes?\b|not implemented for|floating|integer"
    r"|\b(?:bool|complex|(?:u?int|b?float|fp|bf)\d+)\b|must be long|\b(?:long|float) tensor"
    rf"|{_SCALAR_TYPE}|primitive descriptor"  # the last is all that oneDNN says of mixed dtypes
)

# The first match wins, so the particular come before the general.
_PATTERNS: list[tuple[type[Facts] | None, str]] = [
    (GpuToNumpy, r"can't convert \S+ device type tensor to numpy"),
    (ObjectArray, r"can't convert np\.ndarray of type|batch must contain tensors.*found object"),
    (CudaAfterFork, r"Cannot re-initialize CUDA in forked subprocess|CUDA error: initialization error"),
    (LegacyConstructor, r"legacy constructor expects device type|^expected TensorOptions\("),
    (GeneratorDevice, r"device type for generator|generator device but found"),
    (ReplicaDevice, r"module must have its parameters and buffers on device|module parameters \{"),
    (PinnedGpuTensor, r"only dense CPU tensors can be pinned"),
    (NonLeaf, r"can't optimize a non-leaf Tensor|cannot assign 'torch\.[\w.]*Tensor' as parameter"),
    (AutocastUnsafe, r"are unsafe to autocast|Attempting to unscale FP16 gradients"),
    (NoFloat64, r"MPS framework doesn't support float64|float64 is not supported on MPS"),
    (ScalarOverflow, r"value cannot be converted to type .* without overflow"),
    (MissingDevice, r"invalid device ordinal|Attempting to deserialize object on (?:a )?(?:CUDA|MPS) device"),
    (None, r"out of memory|device-side assert"),
    (None, r"CUDA error:|CU(?:BLAS|DNN)_STATUS"),  # a kernel's failure may surface in any later call
    (None, r"not compiled with|driver|No CUDA GPUs|Expected one of cpu|Invalid device|requires? grad\b"),
    (DtypeFault, r"mixed dtype|support \w+ dtypes on"),  # these name the kernel's device
    (ShapeFault, r"^expand\(\S+\{\["),  # and this the tensor's type
    (DeviceFault, r"\bdevices?\b|\bCPU\b|\bcpu\b|\bcuda:\d|RNG state must be a"),
    (DeviceFault, r"CUDA (?:and dense|tensor|DeviceType)|be on (?:CUDA|GPU)|is_cuda\(\)"),
    (DtypeFault, _DTYPE_WORDS),
    (ShapeFault, r"shapes?\b|\b[Ss]izes?\b|[Dd]imension|channels|\b\d+-?D\b|batch_size|multi-target|broadcast"),
]
_COMPILED = [(symptom, re.compile(pattern, re.DOTALL)) for symptom, pattern in _PATTERNS]
_KINDS = {DeviceFault: "device", DtypeFault: "dtype", ShapeFault: "shape"}
_LEGACY_TYPE_NAME = re.compile(r"torch\.(cuda\.|mps\.)?\w+Tensor|(MPS|CPU|CUDA)\w+Type")
_BAD_ARGUMENTS = re.compile(r"invalid combination of arguments|must be \w+.*, not |(?<!may be )out of (?:bounds|range)")


def symptom_of(error: BaseException) -> type[Facts] | None:
    if not isinstance(error, (RuntimeError, TypeError, ValueError, IndexError, AssertionError)):
        return None
    return _symptom_in(str(error))


@lru_cache(maxsize=256)
def _symptom_in(message: str) -> type[Facts] | None:
    if _BAD_ARGUMENTS.search(message):
        return None
    # "Input type (torch.FloatTensor) and weight type (torch.cuda.FloatTensor)" speaks of types, and means devices.
    places = {"".join(groups).lower().strip(".").replace("cpu", "") for groups in _LEGACY_TYPE_NAME.findall(message)}
    if len(places) > 1:
        return DeviceFault
    return next((symptom for symptom, pattern in _COMPILED if pattern.search(message)), None)


def speaks_of_dtypes(error: BaseException) -> bool:
    return re.search(_DTYPE_WORDS, str(error)) is not None


def is_confirmed(symptom: type[Facts], error: BaseException) -> bool:
    """A second, stricter reading of the message, for when no experiment can tell that it is a mismatch."""
    if symptom is DeviceFault and demanded_device(error) == "cpu":
        return True
    reading = classify(str(error))
    return reading is not None and reading[0] == _KINDS.get(symptom)


def demanded_device(error: BaseException) -> str | None:
    """Where the operation wants one of its operands, wherever the others are."""
    if re.search(
        r"should be a 1D CPU|to be on (?:cpu|CPU),? but|batch_sizes .*be on CPU|RNG state must be a", str(error)
    ):
        return "cpu"
    if re.search(r"No backend type associated with device type cpu|must be CUDA and dense", str(error)):
        return f"cuda:{torch.cuda.current_device()}" if torch.cuda.is_available() else None
    return None
