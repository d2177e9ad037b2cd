"""Facts about one value that took part in a call."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Literal

from miscast.model import dtypes
from miscast.model.origins import Step
from miscast.model.places import Span

Container = Literal["tensor", "array", "list", "tuple", "dict", "number", "other"]

_LIMITS = dtypes.limits()


class Field(str):
    """A key in a path that names an attribute, as of a named tuple."""


class Role(Enum):
    DATA = "data"
    WEIGHT = "weight"  # a parameter or buffer
    INDEX = "index"  # indices, ids and class labels
    TARGET = "target"  # what a loss compares with
    MASK = "mask"
    COORDINATES = "coordinates"
    DESTINATION = "destination"  # written in place


@dataclass(frozen=True)
class Values:
    """A summary of the finite numbers in a tensor."""

    lowest: float
    highest: float
    fraction: float | None = None  # one value that is not a whole number, if there is any
    has_fine_steps: bool = False  # from row to row, as times or coordinates have, which float32 would blur

    @staticmethod
    def of_all(parts: "Iterable[Values | None]") -> "Values | None":
        """From those of a tensor's pieces."""
        if not (known := [part for part in parts if part is not None]):
            return None
        fraction = next((part.fraction for part in known if not part.whole), None)
        return Values(min(part.lowest for part in known), max(part.highest for part in known), fraction)

    @property
    def whole(self) -> bool:
        return self.fraction is None

    @property
    def binary(self) -> bool:
        return self.whole and self.lowest >= 0 and self.highest <= 1

    @property
    def magnitude(self) -> float:
        return max(abs(self.lowest), abs(self.highest))

    @property
    def band(self) -> tuple[object, ...]:
        """Equal for two tensors only if the same casts would spoil them."""
        ends = bisect_right(_LIMITS, min(self.lowest, 0)), bisect_left(_LIMITS, max(self.highest, 1))
        return self.whole, self.has_fine_steps, *ends


@dataclass(frozen=True)
class Damage:
    """One value that a conversion changes by more than a float's rounding, or two that it makes one."""

    kind: Literal["truncated", "wrapped", "rounded", "overflowed"]
    before: tuple[float, ...]
    after: float


@dataclass(frozen=True)
class Gap:
    """An attribute of a module whose contents the module does not know of, and so neither moves nor trains."""

    attribute: str
    holds: Literal["tensor", "list", "dict", "object", "library object"]
    of: Literal["modules", "parameters", "tensors"]
    file: str | None  # where the owner's class is defined, if that is the user's code
    owner: str  # the qualified name of that class
    owner_was_moved: bool
    is_in_training_mode: bool = False  # it holds dropout or batch norm, which `eval()` on the owner does not reach


@dataclass(frozen=True)
class Holder:
    """Where a tensor lives in a model."""

    path: str  # `encoder.layers.0.table`
    kind: Literal["parameter", "buffer", "attribute"]
    gap: Gap | None = None
    derived: bool = False  # the operand was computed from this tensor
    model_dtype: str | None = None  # of most of the outermost module's parameters
    assigned: Span | None = None  # where the parameter was put into its module
    # The largest module around the tensor that is wholly on the tensor's device:
    part_name: str = ""
    part_built: tuple[Span, ...] = ()
    part_copied: bool = False
    part_was_moved: bool = False
    part_is_whole_model: bool = True


@dataclass(frozen=True)
class Operand:
    parameter: str  # the framework's name for the argument
    dtype: str
    shape: tuple[int | None, ...] | None = None
    device: str | None = None
    role: Role = Role.DATA
    container: Container = "tensor"
    requires_grad: bool = False
    is_view: bool = False
    is_shared: bool = False  # another tensor has the same memory. Known only for a destination
    values: Values | None = None
    is_whole: bool = False  # known to hold whole numbers, though its values cannot be read
    history: tuple[Step, ...] = ()  # newest first
    span: Span | None = None  # the expression, in the innermost user's frame, through which the value came
    is_span_exact: bool = False  # the expression is this tensor, not something that holds or led to it
    path: tuple[str | int, ...] = ()  # the keys that lead from the expression to the value
    name: str | None = None  # when the expression's text is not the best name
    description: str | None = None  # in words, for a tensor that the user's code never names
    is_optimizer_state: bool = False
    holder: Holder | None = None
    discarded: Span | None = None  # a conversion of this tensor whose result the program threw away
