"""The CUDA cards that can be simulated. docs/check.md gives the source of each figure."""

from typing import NamedTuple

from miscast.model.sizes import GIB, MIB

FIRST_WITH_FLOAT8 = (8, 9)  # of the compute capabilities


class Card(NamedTuple):
    name: str  # as `--card` takes it
    title: str  # in a sentence, with its article
    device_name: str  # as CUDA reports it
    capability: tuple[int, int]
    multiprocessors: int
    total: int  # bytes, as PyTorch reports them
    context: int  # bytes that CUDA takes before the first tensor

    @property
    def usable(self) -> int:
        """What the allocator can reserve."""
        return self.total - self.context

    @property
    def has_bfloat16(self) -> bool:
        return self.capability >= (8, 0)


def _card(name: str, title: str, device: str, capability: tuple[int, int], units: int, gib: float, mib: int) -> Card:
    return Card(name, title, device, capability, units, round(gib * 1024) * MIB, mib * MIB)


# Its compute capability is the oldest that has bfloat16 and TF32.
DEFAULT = Card("", "a virtual GPU", "Virtual GPU", (8, 0), 108, 80 * GIB, 0)
CARDS = {
    card.name: card
    for card in (
        _card("t4", "a T4", "Tesla T4", (7, 5), 40, 14.56, 135),
        _card("v100", "a V100", "Tesla V100-SXM2-16GB", (7, 0), 80, 15.77, 385),
        _card("a10g", "an A10G", "NVIDIA A10G", (8, 6), 80, 22.06, 305),
        _card("l4", "an L4", "NVIDIA L4", (8, 9), 58, 22.03, 235),
        _card("rtx3090", "an RTX 3090", "NVIDIA GeForce RTX 3090", (8, 6), 82, 23.59, 305),
        _card("rtx4090", "an RTX 4090", "NVIDIA GeForce RTX 4090", (8, 9), 128, 23.61, 475),
        _card("rtx5090", "an RTX 5090", "NVIDIA GeForce RTX 5090", (12, 0), 170, 31.36, 620),
        _card("a100-40gb", "an A100 40GB", "NVIDIA A100-SXM4-40GB", (8, 0), 108, 39.50, 500),
        _card("a100", "an A100", "NVIDIA A100-SXM4-80GB", (8, 0), 108, 79.14, 505),
        _card("h100", "an H100", "NVIDIA H100 80GB HBM3", (9, 0), 132, 79.11, 675),
        _card("h200", "an H200", "NVIDIA H200", (9, 0), 132, 139.80, 675),
    )
}


def chosen(name: str | None, memory: int | None) -> Card:
    """The card of `--card` and `--memory`. All of a size that is given is usable."""
    card = CARDS[name] if name else DEFAULT
    return card._replace(total=memory, context=0) if memory else card
