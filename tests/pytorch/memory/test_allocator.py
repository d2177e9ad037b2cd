"""The model of the caching allocator, against the rules of PyTorch's."""

import random

import pytest

from miscast.frameworks.pytorch.virtual.memory.allocator import Allocator
from miscast.model.sizes import GIB, MIB


def allocator(limit=GIB, settings=""):
    made = Allocator(limit, lambda *event: None)
    made.configure(settings)
    return made


@pytest.mark.parametrize(
    ("requested", "allocated", "reserved"),
    [
        (1, 512, 2 * MIB),
        (MIB, MIB, 2 * MIB),
        (MIB + 1, MIB + 512, 20 * MIB),
        (10 * MIB, 10 * MIB, 10 * MIB),
        (10 * MIB + 1, 10 * MIB + 512, 12 * MIB),
        (11 * MIB, 12 * MIB, 12 * MIB),  # a rest of 1 MiB is not worth splitting off
    ],
)
def test_sizes_are_rounded(requested, allocated, reserved):
    model = allocator()
    model.allocate(requested)
    assert (model.allocated.current, model.reserved.current) == (allocated, reserved)


def test_freed_neighbours_merge_and_the_smallest_fit_is_taken():
    model = allocator()
    first, second, third, fourth = (model.allocate(4 * MIB) for _ in range(4))
    addresses = first.address, fourth.address + 4 * MIB
    model.free(first)
    model.free(second)
    assert model.allocate(3 * MIB).address == addresses[1]
    assert model.allocate(8 * MIB).address == addresses[0]
    assert (third.size, model.reserved.current) == (4 * MIB, 20 * MIB)


def test_the_cache_is_released_before_a_refusal():
    model = allocator(100 * MIB)
    model.free(model.allocate(60 * MIB))
    assert model.allocate(80 * MIB)
    assert model.allocate(30 * MIB) is None
    statistics = model.statistics()
    assert (statistics["num_alloc_retries"], statistics["num_ooms"], model.reserved.current) == (2, 1, 80 * MIB)


@pytest.mark.parametrize(
    ("settings", "fits"), [("", False), ("expandable_segments:True", True), ("max_split_size_mb:32", True)]
)
def test_a_split_segment_cannot_be_released(settings, fits):
    model = allocator(120 * MIB, settings)
    model.free(model.allocate(80 * MIB))
    model.allocate(12 * MIB)
    assert bool(model.allocate(90 * MIB)) is fits


@pytest.mark.parametrize("settings", ["", "expandable_segments:True", "max_split_size_mb:32"])
def test_blocks_always_tile_what_is_reserved(settings):
    model, chance, used = allocator(400 * MIB, settings), random.Random(0), []
    for _ in range(3000):
        if used and chance.random() < 0.48:
            model.free(used.pop(chance.randrange(len(used))))
        elif block := model.allocate(int(2 ** chance.uniform(0, 27))):
            used.append(block)
        blocks = [block for segment in model.segments() for block in segment]
        assert sum(block.size for block in blocks) == model.reserved.current <= 400 * MIB
        assert all(each.address + each.size == each.after.address for each in blocks if each.after)
    for block in used:
        model.free(block)
    model.release_cache()
    assert (model.allocated.current, model.reserved.current) == (0, 0)
    assert model.statistics()["inactive_split_bytes"]["all"]["current"] == 0
