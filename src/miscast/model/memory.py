"""How much of a GPU's memory a run took. All sizes are in bytes."""

from typing import Literal, NamedTuple

Fit = Literal["fits", "close", "does not fit", "unknown"]
MARGIN = 0.05
"""The share of a card that the count may be off by: it leaves out the workspaces of cuDNN and NCCL."""


class Parts(NamedTuple):
    parameters: int = 0
    gradients: int = 0
    optimizer: int = 0
    activations: int = 0
    other: int = 0


class GpuMemory(NamedTuple):
    device: str  # such as "cuda:0"
    capacity: int  # what the allocator can reserve
    allocated: int  # the peak
    reserved: int  # the peak
    parts: Parts = Parts()  # at the peak of `allocated`


class FitVerdict(NamedTuple):
    fit: Fit
    sentence: str


def fit_of(needed: int, capacity: int) -> Fit:
    if needed > capacity:
        return "does not fit"
    return "close" if needed > capacity * (1 - MARGIN) else "fits"
