"""What a run computed, in a form that is small enough to keep and to compare with another run's."""

from dataclasses import dataclass
from typing import Literal

from miscast.model.places import Span

Channel = Literal["call", "value", "loss", "gradients", "parameters", "saved"]
"""`call` is the result of a call that some run had to repair, and `value` is what the program read out of a tensor."""


@dataclass(frozen=True)
class Digest:
    dtype: str
    size: int
    picked: tuple[float, ...]  # a few elements, at positions that depend only on the size
    summary: tuple[float, ...]  # of the finite elements: lowest, highest, and two means of their magnitudes
    typical: float  # the median magnitude of those that are not 0
    non_finite: int
    checksum: int | None  # of all the elements, if they are whole numbers


@dataclass(frozen=True)
class Sample:
    channel: Channel
    operation: str
    place: Span
    ordinal: int  # how many of the same came before it on that line
    process: str
    digest: Digest


@dataclass(frozen=True)
class Peak:
    """The most bytes at once that the program had put on a GPU, other than by moving a model."""

    size: int


@dataclass(frozen=True)
class UpdatedTwice:
    """An optimizer stepped a parameter that it holds twice, or that another holds too."""

    count: int


@dataclass(frozen=True)
class Held:
    """The run had gone on for long, and was stopped after so many steps."""

    steps: int


@dataclass(frozen=True)
class Slip:
    """A sign that the program would compute something else than was meant, once the fault at these places is gone."""

    description: str
    places: tuple[Span, ...]


Record = Sample | Peak | UpdatedTwice | Held | Slip
