"""What went wrong in a call: one class for each symptom, with the facts that only that symptom has.

Data classes are slow to define, so an adapter imports these only when it has something to report.
"""

from dataclasses import dataclass
from typing import Literal

from miscast.model.cards import Card
from miscast.model.contracts import Contract
from miscast.model.operands import Damage, Values
from miscast.model.places import Span
from miscast.model.readings import Quantity
from miscast.model.stored import Shape

Unit = Literal["batch", "step", "round"]
Labels = Literal["classes", "one-hot"]
Holds = Literal["tensors", "integers", "numbers", "numerals", "text", "sequences"]


@dataclass(frozen=True)
class Facts:
    """A class without fields needs no decorator of its own."""


# The call raised.


class Raised(Facts):
    """Any failure whose message a rule's page claims. The operands are the call's tensors."""


class DeviceFault(Facts):
    """The operands are on different devices, or one is not where the operation needs it."""


@dataclass(frozen=True)
class VariableDevice(Facts):
    """Compiled code cannot reach a variable on another device."""

    running_on: str


@dataclass(frozen=True, kw_only=True)
class DtypeFault(Facts):
    demand: str | None = None  # in words, what the operation asks of its operands
    fails_in_backward: bool = False
    is_not_trainable: bool = False  # the operand is differentiated, and looks like a counter, a key or data
    may_differ_in_scale: bool = False  # as raw pixels do from scaled ones, which a cast would hide


@dataclass(frozen=True)
class ShapeFault(Facts):
    demand: str | None = None


@dataclass(frozen=True)
class NotATensor(Facts):
    holds: Holds | None = None
    key: str | None = None  # under which a dict of the user's has the value


@dataclass(frozen=True)
class ObjectArray(Facts):
    holds: Holds | None = None
    takes_text: bool = False  # the model does, only not in an array of this kind


class GpuToNumpy(Facts): ...


class CudaAfterFork(Facts): ...


class LegacyConstructor(Facts): ...


@dataclass(frozen=True)
class GeneratorDevice(Facts):
    kinds: tuple[str, ...] = ()  # of the result's device and the generator's, unless PyTorch's message has them


class ReplicaDevice(Facts): ...


class PinnedGpuTensor(Facts): ...


class NonLeaf(Facts): ...


class AutocastUnsafe(Facts): ...


class MissingDevice(Facts): ...


class NoFloat64(Facts): ...


class ScalarOverflow(Facts): ...


@dataclass(frozen=True)
class Breach:
    """An argument is outside a constraint that the call declares."""

    parameter: str
    needs: str  # such as "above 0"
    value: float | None = None


@dataclass(frozen=True)
class OperationFailed(Facts):
    """An uncaught failure that shows none of the other symptoms. The texts are our own, and hold no data."""

    subject: str | None = None  # what failed, if that is no operation on a tensor
    reason: str | None = None  # if the message does not begin with it
    details: tuple[str, ...] = ()
    advice: str | None = None
    inside: tuple[Span, ...] = ()  # the user's frames that the traceback lacks, innermost first
    breach: Breach | None = None  # by the first operand


@dataclass(frozen=True)
class XlaUnsupported(Facts):
    """Keras would compile the step on a GPU. The evidence is of the operation that XLA refuses."""

    compiled: Span | None  # the call of `compile`
    need: str | None = None  # what XLA asks of the operation, unless it lacks it


@dataclass(frozen=True)
class LossShape(Facts):
    """A Keras loss cannot compare the labels with the outputs."""

    loss: str
    labels: Shape
    outputs: Shape
    holds: Labels | None = None  # what the labels' values or dtype show
    compiled: tuple[Span, ...] = ()  # the user's frames at `compile`, if that chose the loss
    last_layer: Span | None = None


@dataclass(frozen=True)
class LayerShape(Facts):
    """One of Keras's layers refuses the shapes of its inputs."""

    layer: str  # its class
    shapes: tuple[Shape, ...]
    made: Span | None = None
    rank: int | None = None  # that it takes, at least
    sizes: tuple[tuple[int, int | None], ...] = ()  # that it takes, each after its axis


@dataclass(frozen=True)
class RowCounts(Facts):
    """The arrays that Keras is to batch together differ in length."""

    rows: tuple[tuple[str, int | None], ...]  # each after the parameter that the array is in


# A value is not one that the operation takes.


@dataclass(frozen=True, kw_only=True)
class OutOfRange(Facts):
    """The first operand holds the value. The second, if there is one, is the tensor whose size is the limit.

    It is an error if the evidence has the framework's message, and otherwise a warning.
    """

    of: Quantity
    value: float | None  # the one that is furthest out, or None if the operand cannot be read
    limit: int | None = None  # how many rows, classes or entries there are; None for what is no index
    axis: int | None = None  # of the second operand, along which an index counts
    counts_from_end: bool = False  # negative indices are valid, down to `-limit`
    limit_set: tuple[Span, ...] = ()  # the user's frames where the limit was chosen, innermost first
    instead: str | None = None  # what a framework that raises nothing does, such as "reads the last row"
    rest: Values | None = None  # of the operand's values that are in range, if there are any
    wrapped_in: str | None = None  # the dtype that the values tell of, where no cast to it was seen
    is_a_layers_output: bool = False  # of a linear layer or a convolution, and at most reshaped since
    added_token: str | None = None  # what the id is to a tokenizer that it was added to, such as "pad token"
    times_written: int = 0  # in place, since the operand's memory was made


@dataclass(frozen=True)
class DeviceAssert(Facts):
    """A CUDA kernel has failed, and no tensor can be read. The evidence is of the call where that came to light."""

    suspects: tuple[tuple[str, Span], ...] = ()  # the operations that can assert, the latest first


# Data met a declaration.


@dataclass(frozen=True)
class Declared(Facts):
    contract: Contract


@dataclass(frozen=True)
class WrongDeclaration(Declared):
    """The declaration misdescribes the data."""

    differs_in_structure: bool = False
    gives_tensors: bool = False  # of a callback, which otherwise gives arrays
    field: str | None = None  # of a CSV file, as it is written there, if it is a number


@dataclass(frozen=True)
class WrongArgument(Declared):
    """A value is not what its receiver declares."""

    takes: str  # the words between the value's name and the declared dtype


@dataclass(frozen=True)
class Coerced(Declared):
    """Values were changed to fit the declaration."""

    damage: Damage


@dataclass(frozen=True)
class MisreadKeys(Declared):
    fails: bool = False


class UnfinishedSave(Facts): ...


# The call returned.


class Returned(Facts):
    """Any call that a rule's page watches. The operands are the call's tensors, and then its `result`."""


class Discarded(Facts):
    """The result of a conversion was thrown away."""


@dataclass(frozen=True)
class Untrained(Facts):
    """A trainable tensor was converted."""

    is_optimized: bool = False  # an optimizer holds the original


@dataclass(frozen=True)
class Truncated(Facts):
    value: float


@dataclass(frozen=True)
class Merged(Facts):
    """Whole numbers became floats that cannot tell them apart."""

    distinct_before: int
    distinct_after: int
    reaches: Span | None = None  # where the difference was seen to decide a result


@dataclass(frozen=True)
class RoundedEarlier(Facts):
    """Whole numbers come back out of a float dtype that was too narrow for them."""

    largest: float


@dataclass(frozen=True)
class Narrowed(Facts):
    dtype: str
    damage: Damage
    is_64_bit_mode: bool = False


@dataclass(frozen=True)
class LateCast(Facts):
    """Numbers were widened after their digits were lost."""

    damage: Damage


@dataclass(frozen=True)
class Wrapped(Facts):
    exact: int
    is_followed: bool = True  # or it is not known whether the wrap changes a result
    reaches: Span | None = None


@dataclass(frozen=True)
class ChangedByCast(Facts):
    """A cast changed whole numbers: they wrapped around, or were rounded on their way to becoming integers again."""

    dtype: str
    damage: Damage


class Float64OnGpu(Facts): ...


@dataclass(frozen=True)
class RepeatedCopy(Facts):
    size_in_bytes: int


@dataclass(frozen=True)
class GpuUnused(Facts):
    questions: tuple[Span, ...]  # where the program looked for a GPU, in the order in which it did


# Numbers went bad, and nothing raised.

BadValue = Literal["NaN", "inf", "-inf"]
Cause = Literal[
    "overflow",  # a finite result is too large for the dtype
    "pole",  # the exact result is infinite, as that of `log(0)` or `1 / 0`
    "invalid",  # there is no result, as for `0 / 0`, `sqrt(-1)` or `inf - inf`
    "update",  # an optimizer's own arithmetic. The operand is the parameter
    "data",  # it was in the numbers that the program handed to the framework
    "unknown",  # the evidence is of the earliest place where it was seen, and an operand may hold it
]


@dataclass(frozen=True)
class Arrival:
    """Where a bad value did its damage.

    A `quotient` is zero because its divisor overflowed, a `scaler` skips every step, and an `error` ends the program.
    """

    what: Literal["loss", "parameter", "output", "choice", "quotient", "scaler", "error"]
    value: BadValue
    place: Span | None = None
    name: str | None = None  # of the parameter, or else of the operation there
    step: int | None = None  # of the optimizer, from 1
    is_sampled: bool = False  # only some steps were looked at, so it may have come sooner


@dataclass(frozen=True, kw_only=True)
class NonFinite(Facts):
    """The evidence is of the operation that first made the value. Operands have their finite ranges."""

    value: BadValue
    dtype: str  # in which it was made
    cause: Cause
    arrival: Arrival
    in_backward: bool = False  # the operation's gradient made it, and not its result
    point: tuple[float, ...] = ()  # an elementwise operation's arguments, at one element that went bad
    held: BadValue | None = None  # by an operand already: an infinity that the program wrote, or missing data
    held_since: Span | None = None
    in_float32: float | None = None  # the result's largest magnitude there, which may be infinite. None if not tried
    epsilon: float | None = None  # was to keep an operand from zero, and rounds away in the dtype
    epsilon_at: Span | None = None
    became_nan: tuple[str, Span | None] | None = None  # the later operation that made NaN of an infinity
    unmasked_in: tuple[str, Span | None] | None = None  # whose gradient met the data's NaN, which the loss left out
    losses: tuple[float, float] | None = None  # the first, and the last that was finite
    is_sampled: bool = False  # the numbers are those of an earlier call, which went bad too
    unwatched: str | None = None  # why the cause is unknown
    suspect: Span | None = None  # where a NaN was made that the program still holds, if the cause is unknown


@dataclass(frozen=True, kw_only=True)
class FlushedGradients(Facts):
    """Gradients became zero in float16, with no loss scaling. The evidence is of the call that starts the pass."""

    share: float  # of the gradients, by magnitude where that is known, and else by number
    largest: float | None = None  # in magnitude, before it was rounded


@dataclass(frozen=True)
class UnscaledLoss(Facts):
    """An optimizer divides the gradients by a scale that the loss was never multiplied by."""

    scale: float
    built_at: Span | None
    is_automatic: bool  # `compile` wrapped the program's optimizer


@dataclass(frozen=True, kw_only=True)
class LostUpdates(Facts):
    """An optimizer's steps leave weights as they were. The operand is one of them."""

    share: float  # of the weights that have a gradient
    steps: int
    learning_rate: float | None = None
    weight: float | None = None  # a typical magnitude


@dataclass(frozen=True)
class LostEpsilon(Facts):
    """An optimizer's epsilon is zero in float16, and no NaN has been seen to come of it. The operand is a weight."""

    epsilon: float
    optimizer: str


@dataclass(frozen=True, kw_only=True)
class StalledSum(Facts):
    """Adding to the first operand, time after time, no longer changes it."""

    total: float  # a typical magnitude
    increment: float  # likewise
    times: int
    is_average: bool = False  # it is a moving average, and no count or sum


# The GPU's memory. Sizes are in bytes.


@dataclass(frozen=True)
class Holding:
    """Memory of one kind, which one line took."""

    size: int
    part: str  # a field of `Parts`
    place: Span | None = None
    layer: str | None = None  # a group of modules, such as `layers.*.mlp`
    is_loaded: bool = False  # from a file
    is_temporary: bool = False  # it is freed when the optimizer's update ends
    records_in_eval: bool = False  # a model in evaluation mode made it, with gradients on
    is_autocast: bool = False
    is_float32: bool = False  # known only of parameters


@dataclass(frozen=True)
class OutOfMemory(Facts):
    card: Card
    device: str | None  # None if it is the only one
    capacity: int  # less than the card's, if the program allowed itself only a share
    reserved: int  # with the gaps that the allocator could not give back
    holdings: tuple[Holding, ...]  # at the peak
    request: int  # the first that did not fit
    phase: str | None = None
    step: int | None = None
    went_on: bool = False  # or the holdings are only what was needed by then
    has_limits: bool = False
    is_compiled: bool = False  # on a GPU it would be, though it ran eagerly
    is_checkpointed: bool = False
    is_rising: bool = False  # a library was keeping more with each batch when the pass was cut
    leak: "Keeper | None" = None  # it had taken a notable share of the card, over rounds that had each fitted


@dataclass(frozen=True)
class Keeper:
    """A variable, or an attribute of one, that holds more memory after each round of a loop."""

    path: tuple[str, ...]
    growth: int  # in each round
    kind: Literal["tensor", "list", "other"]
    keeps_graphs: bool = False
    is_replaced: bool = False  # it holds no older tensor, but a larger one each time


@dataclass(frozen=True)
class Loop:
    place: Span | None  # the statement, or None for a library's loop
    rounds: int | None  # at most
    done: int | None = None
    may_break: bool = False  # at a time that is not known


@dataclass(frozen=True)
class MemoryGrowth(Facts):
    card: Card
    capacity: int
    allocated: int
    unit: Unit
    seen: int  # how many of those have passed
    keepers: tuple[Keeper, ...]
    loops: tuple[Loop, ...]  # innermost first
    files: tuple[str, ...]  # of the user's code that runs in them
