"""Warnings about spoiled numbers come only when the damage reaches a result."""

import numpy as np
import pytest
import torch

from miscast.frameworks.common import arrays, guard
from miscast.frameworks.pytorch.core import modestack
from miscast.frameworks.pytorch.core.calls import call_through
from miscast.frameworks.pytorch.core.pieces import pieces_of
from miscast.frameworks.pytorch.diagnosis import damage, experiments, facts
from miscast.frameworks.pytorch.diagnosis.call_operands import slots_of
from miscast.model.operands import Values

HARMLESS = """import torch
# centre bytes
image = torch.tensor([200, 10, 130, 0], dtype=torch.uint8)
signed = (image - 128).to(torch.int8)
print(signed.float().mean())

# delta coding
row = torch.tensor([200, 10, 130, 0], dtype=torch.uint8)
delta = row[1:] - row[:-1]
back = torch.cat([row[:1], delta]).cumsum(0).to(torch.uint8)
print(back.tolist())

# absolute difference by where
a, b = torch.tensor([200, 10], dtype=torch.uint8), torch.tensor([20, 100], dtype=torch.uint8)
print(torch.where(a > b, a - b, b - a).float().mean())

# saturating add by mask
image = torch.tensor([250, 10], dtype=torch.uint8)
bright = image + 20
bright[bright < image] = 255
print(bright.tolist())

# shift cipher
text = torch.tensor(list(b"hello"), dtype=torch.uint8)
secret = text + 200
plain = secret - 200
print(bytes(plain.tolist()))

# mask on the next line
packed = torch.tensor([0x8F, 0x21], dtype=torch.uint8)
shifted = packed * 16
low = shifted & 0xF0
print((low // 16).tolist())

# reduce zero label
labels = torch.tensor([0, 1, 2, 3], dtype=torch.uint8)
labels = labels - 1
print(torch.nn.functional.cross_entropy(torch.zeros(4, 3), labels.long(), ignore_index=255))

# audio to int16
wave = torch.sin(torch.arange(800) * 0.1)
pcm = torch.zeros(1000, dtype=torch.int16)
pcm[:800] = wave * 32767
print(pcm.max())

# fixed point millimetres
metres = torch.tensor([1.23456, 3.45678, 7.00012])
depth = torch.empty(3, dtype=torch.int32)
depth.copy_(metres * 1000)
print(depth.tolist())

# log of large counts
counts = torch.arange(50_000_000, 50_000_400)
print(counts.float().log().mean())

# mean of timestamps
stamps = 1_700_000_000 + torch.arange(0, 1000)
years = stamps.float() / 31_557_600
print(f"{years.mean().item():.2f}")

# progress ramp in half
ramp = torch.arange(4096, dtype=torch.float16) / 4096
print((torch.ones(4096, dtype=torch.float16) * ramp).float().mean())

# token budget
sizes = torch.tensor([30_000_000, 90_000_000])
budget = (sizes.float() * 0.8).long()
print(budget.tolist())

# inverted mask and-ed later
a, b = torch.tensor([1, 1, 0], dtype=torch.uint8), torch.tensor([0, 1, 0], dtype=torch.uint8)
outside = ~b
print((a & outside).sum())

# checksum
total = torch.tensor(200, dtype=torch.uint8) + 100
print(total.item() & 0xFF)

# range test by wrap
text = torch.tensor(list(b"a1 b2"), dtype=torch.uint8)
is_digit = (text - 48) < 10
print(is_digit.tolist())
"""

HARMFUL = """import torch
a, b = torch.tensor([200, 10, 20], dtype=torch.uint8).cuda(), torch.tensor([100, 15, 20], dtype=torch.uint8).cuda()
moved = (a - b).abs() > 30  # integer-wraparound
print(moved.sum().item())
mean = (a + b) // 2  # integer-wraparound
torch.nn.Linear(3, 1).cuda()(mean.float() / 255)
image = torch.full((4, 3), 240, dtype=torch.uint8)
image[:, 0] += 40  # integer-wraparound
image[:, 1].tolist(), torch.save(image, "image.pt")
stamps = (1_700_000_000 + torch.arange(100)).float()  # rounded-integer
print(stamps.diff().max().item())
angles = torch.outer(torch.arange(2048).bfloat16(), torch.nn.Parameter(torch.rand(4).bfloat16()))  # rounded-integer
angles.cos().sum().backward()
ids = torch.arange(20_000_000, 20_000_100).float()  # rounded-integer
print(torch.stack([ids, torch.rand(100)], 1)[:, 0].long().tolist())
"""


def test_damage_that_heals_or_is_meant_gets_no_warning(miscast, write):
    write("train.py", HARMLESS)
    outcome = miscast("run", "--virtual", "cuda", "--strict", "train.py")
    assert (outcome.status, outcome.findings) == (0, []), outcome.stderr


def test_damage_is_reported_where_it_began_and_where_it_reached_a_result(miscast, write):
    write("train.py", HARMFUL)
    outcome = miscast("run", "--virtual", "cuda", "train.py")
    marked = [(at, line.partition("# ")[2]) for at, line in enumerate(HARMFUL.splitlines(), 1) if "# " in line]
    assert [(each["location"]["line"], each["rule"]) for each in outcome.findings] == marked
    reached = [note for each in outcome.findings for note in each["notes"] if "reach a result" in note["text"]]
    assert [note["location"]["line"] for note in reached] == [at + 1 for at, _ in marked]


def test_a_nan_is_traced_while_damage_is_being_followed(miscast, write):
    source = "import torch\nkept = torch.tensor([250], dtype=torch.uint8) + 10\nx = (-torch.ones(2)).log()\n"
    write("train.py", source + "print((x + 1).sum().item())\nprint(kept)\n")
    found = [(each["rule"], each["location"]["line"]) for each in miscast("run", "train.py").findings]
    assert found == [("non-finite", 3), ("integer-wraparound", 2)]


def test_sampling_is_told_and_fails_no_strict_run(miscast, write):
    write("train.py", "import torch\nfor _ in range(65):\n    x = torch.ones(3).long()\n")
    outcome = miscast("run", "--virtual", "cuda", "--strict", "train.py")
    assert outcome.status == 0
    assert "Values were sampled: a check that had passed 64 times ran on one call in 16." in outcome.stderr


def test_calls_cost_nothing_more_once_the_damage_is_gone(watched_cpu):
    usual = modestack.ours.handlers
    wrapped = torch.tensor([250], dtype=torch.uint8) + 10
    assert modestack.ours.handlers is not usual
    del wrapped
    torch.ones(1)
    assert (modestack.ours.handlers is usual, watched_cpu.evidence) == (True, [])


def test_a_wrap_in_a_tensor_too_large_to_follow_is_reported_at_once(watched_cpu, monkeypatch):
    monkeypatch.setattr(damage, "MAX_ELEMENTS", 2)
    torch.full((3,), 250, dtype=torch.uint8) + 10
    assert [(each.facts.exact, each.facts.is_followed) for each in watched_cpu.evidence] == [(260, False)]


def test_pieces_cover_broadcast_tensors_in_order():
    left, right = torch.arange(60).view(2, 5, 6).transpose(1, 2), torch.arange(5)
    pieces = list(pieces_of(left, right, size=12))
    assert max(each.numel() for each, _ in pieces) <= 12
    assert torch.equal(torch.cat([(a + b).flatten() for a, b in pieces]), (left + right).flatten())


def test_a_summary_reads_every_piece(watched_cpu):
    numbers = np.zeros((3, 200_000), dtype="float32")
    numbers[0, 0], numbers[1, 5], numbers[2, -1] = -3, np.inf, 2.5
    assert facts.summarise(torch.from_numpy(numbers).T) == arrays.summarise(numbers.T) == Values(-3, 2.5, 2.5)


def test_casts_are_tried_on_a_few_rows_of_a_large_operand(watched_cpu, monkeypatch):
    rows, copy_as = [], experiments._copy_as
    monkeypatch.setattr(experiments, "LARGE", 100)
    monkeypatch.setattr(experiments, "_copy_as", lambda *given: rows.append(len(given[1])) or copy_as(*given))
    linear, args = torch.nn.functional.linear, (torch.ones(500, 2, dtype=torch.float64), torch.ones(3, 2))
    with guard.investigating():
        cures = experiments.accepted_casts(call_through, linear, args, {}, slots_of(linear, args, {}), RuntimeError())
    remedies = {(each.operand, each.dtype) for cure in cures for each in cure.conversions}
    assert {(0, "float32"), (1, "float64")} <= remedies
    assert max(rows) == experiments.FEW_ROWS


@pytest.mark.parametrize(
    ("numbers", "would_blur"),
    [
        (1.7e9 + np.arange(8) / 4, True),
        (np.stack([np.arange(8) / 3, 1.7e9 + np.arange(8) / 4], axis=1), True),
        (np.arange(8) / 3, False),
        (1.7e9 + np.arange(3) / 4, False),
        (np.full((8, 2), 1.7e9 + 0.25), False),
        (np.array([0.5, np.nan, np.inf, 0.25, 1.5]), False),
        (np.array(0.5), False),
    ],
)
def test_arrays_and_tensors_agree_on_steps_that_float32_would_blur(virtual_cuda, numbers, would_blur):
    assert arrays.summarise(numbers).has_fine_steps is would_blur
    assert facts.summarise(torch.from_numpy(numbers)).has_fine_steps is would_blur
