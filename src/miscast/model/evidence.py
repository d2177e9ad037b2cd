"""What a framework adapter saw, with no live tensor in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING

from miscast.model.places import Span

if TYPE_CHECKING:  # a data class is slow to define, and a run without a fault needs none of these
    from miscast.model.contracts import Contract
    from miscast.model.operands import Operand
    from miscast.model.scopes import Scope
    from miscast.model.verdicts import Repair


class Symptom(Enum):
    # The call raised:
    DEVICE = "device"
    DTYPE = "dtype"
    SHAPE = "shape"
    GPU_TO_NUMPY = "gpu to numpy"
    NOT_A_TENSOR = "not a tensor"
    OBJECT_ARRAY = "object array"
    CUDA_AFTER_FORK = "cuda after fork"
    LEGACY_CONSTRUCTOR = "legacy constructor"
    GENERATOR_DEVICE = "generator device"
    REPLICA_DEVICE = "replica device"
    PINNED_GPU_TENSOR = "pinned gpu tensor"
    NON_LEAF = "non-leaf"
    AUTOCAST_UNSAFE = "autocast unsafe"
    MISSING_DEVICE = "missing device"
    NO_FLOAT64 = "no float64"
    SCALAR_OVERFLOW = "scalar overflow"
    DECLARATION = "declaration"  # a declaration misdescribes the data
    SIGNATURE = "signature"  # a value is not what its receiver declares
    VARIABLE_DEVICE = "variable device"
    # The call returned:
    COERCED = "coerced"  # values were changed to fit a declaration
    MISREAD_KEYS = "misread keys"
    UNFINISHED_SAVE = "unfinished save"
    DISCARDED = "discarded"
    UNTRAINED = "untrained"
    TRUNCATED = "truncated"
    ROUNDED = "rounded"
    NARROWED = "narrowed"
    LATE_CAST = "late cast"  # widened after the digits were lost
    WRAPPED = "wrapped"
    INVERTED_BYTES = "inverted bytes"
    FLOAT64_ON_GPU = "float64 on gpu"
    REPEATED_COPY = "repeated copy"
    GPU_UNUSED = "gpu unused"


@dataclass(frozen=True, eq=False)
class Evidence:
    symptom: Symptom
    operation: str
    stack: tuple[Span, ...]  # the user's frames, innermost first
    operands: tuple["Operand", ...] = ()
    remedies: tuple["Repair", ...] | None = None  # conversions that the operation accepts; None if that is not known
    message: str | None = None  # the framework's own, if it raised
    framework: str = "torch"
    is_direct: bool = False  # the user's expression is the operation itself, with no library code between
    can_retry: bool = True  # the call can be made again with converted operands
    layer: str | None = None  # the path of the module that was running
    scopes: tuple["Scope", ...] = ()
    variables: tuple["Operand", ...] = ()  # the operands that are TensorFlow variables, and must keep their precision
    contract: "Contract | None" = None
    places: tuple[Span, ...] = ()  # other lines that took part, in the order in which they ran
    details: Mapping[str, str] = field(default_factory=dict)  # facts that only one symptom has
