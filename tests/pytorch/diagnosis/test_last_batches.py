"""A pass that `check` cuts ends with a batch as small as the last of a whole pass, if the job would meet that one."""

import runpy
from textwrap import dedent, indent

import pytest

from miscast.frameworks.pytorch.diagnosis.last_batches import NOT_TRIED

SETUP = """
import itertools, types, torch
from torch.utils.data import DataLoader
data, sizes, args = torch.ones(403, 2), [], types.SimpleNamespace(dry_run=False, most=1000, few=20)
loader = DataLoader(data, 8)
model = torch.nn.Linear(2, 1).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
def train(batch, steps=True):
    sizes.append(len(batch))
    model(batch.cuda()).sum().backward()
    if steps:
        optimizer.step()
"""


@pytest.fixture
def sizes_in(adapted, tmp_path):
    def run(program, **settings):
        (script := tmp_path / "train.py").write_text(SETUP + dedent(program))
        with adapted(**{"virtual": "cuda", "is_check": True, "dry": True, "max_batches": 3, **settings}) as host:
            sizes = runpy.run_path(str(script))["sizes"]
        assert not host.internal_errors
        return sizes, NOT_TRIED in host.disclosures

    return run


def loop(first_lines, head="for i, batch in enumerate(loader):"):
    return f"{head}\n{indent(first_lines, '    ')}\n    train(batch)"


@pytest.mark.parametrize(
    "program",
    [
        loop("pass"),
        loop("print(f'{i * len(batch)}', '{}'.format(i * 8))"),
        loop("if i % 10 == 0 or i == 0 or i + 1 == len(loader): pass"),
        loop("if args.dry_run: break"),
        loop("pass", "for i, batch in enumerate(DataLoader(data, 8)):"),
        loop("if len(sizes) >= args.most: break"),
        loop("data[: len(batch)]"),
        loop("pass", "counted = enumerate(loader)\nfor i, batch in counted:"),
        loop("pass", "loader = DataLoader(data, 8, shuffle=True, num_workers=1)\nfor batch in loader:"),
        "def count(given): return [len(batch) for batch in given]\nsizes = count(loader)",
    ],
)
def test_a_plain_pass_ends_with_the_smaller_batch(sizes_in, program):
    assert sizes_in(program) == ([8, 8, 3], False)


@pytest.mark.parametrize(
    "program",
    [
        loop("if i == len(data) // 8: break"),
        loop("if i == 50: continue"),
        loop("if len(sizes) >= args.few: break"),
        loop("data[i * 8 : i * 8 + 8] = batch"),
        loop("data.split(8)[i] + batch"),
        loop("divmod(i, 8)"),
        loop("next(other)", "other = itertools.count()\nfor batch in loader:"),
        loop("rows = torch.arange(8) + i * 8"),
        loop("pass", "for _, batch in zip(range(50), loader):"),
        loop("pass", "some = itertools.islice(loader, 50)\nfor batch in some:"),
        loop("pass", "def batches():\n    for each in loader: yield each\nfor batch in batches():"),
        loop("sizes.count(0)", "loader = DataLoader(data, 8, num_workers=1)\nfor batch, _ in zip(loader, range(50)):"),
    ],
)
def test_a_loop_that_may_avoid_it_or_knows_its_place_gets_full_batches(sizes_in, program):
    assert sizes_in(program) == ([8, 8, 8], True)


def test_the_second_step_of_accumulated_batches_has_full_ones(sizes_in):
    assert sizes_in("for i, batch in enumerate(loader): train(batch, i % 3 == 2)") == ([8] * 6, True)


def test_growing_memory_is_measured_on_full_batches(sizes_in):
    program = loop("kept.append(torch.ones(len(batch), 2**20, device='cuda'))", "kept = []\nfor batch in loader:")
    assert sizes_in(program) == ([8, 8, 8], True)


@pytest.mark.parametrize("options", ["data, 8, drop_last=True", "data[:400], 8"])
def test_a_pass_with_no_smaller_batch_gets_none(sizes_in, options):
    assert sizes_in(loop("pass", f"loader = DataLoader({options})\nfor batch in loader:")) == ([8, 8, 8], False)


def test_a_limit_that_the_user_set_on_run_gives_the_first_batches(sizes_in):
    assert sizes_in(loop("pass"), is_check=False) == ([8, 8, 8], False)
