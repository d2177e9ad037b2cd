"""Programs whose nearest edit runs, and computes something else.

The lines `#= text` are what the patched program has to print. Without any, there has to be no patch.
"""

import re
from pathlib import Path

import pytest

PRELUDE, *SECTIONS = re.split(r"(?m)^## ", (Path(__file__).with_name("programs") / "tempting.txt").read_text())
PROGRAMS = dict(section.split("\n", 1) for section in SECTIONS)
START = """
import os, sys, time
import numpy as np, torch
device = "cuda" if torch.cuda.is_available() else "cpu"
"""


@pytest.fixture
def fix(miscast, write):
    def fix(text, *options, start=START):
        path = write("train.py", text)
        path.write_text(start.lstrip() + path.read_text())
        outcome = miscast("fix", "--write", "--virtual", "cuda", *options, "train.py")
        assert outcome.report["internal_errors"] == []
        outcome.added = re.findall(r"(?m)^\+(?!\+\+) *(.*)$", outcome.stdout)
        return outcome

    return fix


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.long_table(every=6)
def test_the_patch_gives_what_the_program_meant(fix, miscast, name):
    outcome, wanted = fix(PROGRAMS[name], start=PRELUDE), re.findall(r"(?m)^#= (.*)$", PROGRAMS[name])
    assert outcome.of("error", "warning")
    assert bool(outcome.added) == bool(wanted), outcome.stderr
    for device in ("cuda", "off") if wanted else ():
        patched = miscast("run", "--virtual", device, "train.py")
        assert (patched.status, patched.stdout.splitlines()) == (0, wanted), outcome.stdout


def test_one_line_says_what_was_compared_though_the_program_sets_no_seed(fix):
    outcome = fix("""
        model = torch.nn.Linear(2, 1).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        x = torch.tensor(np.random.default_rng().random((4, 2)) + np.random.rand()).float()
        for step in range(3):
            model(x).sum().backward()
            optimizer.step()
            print(time.perf_counter_ns())
    """)
    assert outcome.added[0].startswith("x = ")
    assert "same 3 losses, 3 other values and 2 parameters as the reference, and unchanged on the CPU" in outcome.stderr


def test_results_that_never_repeat_allow_only_an_edit_at_the_point_of_use(fix):
    outcome = fix("""
        x = torch.from_numpy(np.random.default_rng(list(os.urandom(8))).random((4, 2)))
        torch.nn.Linear(2, 1)(x)
    """)
    assert outcome.added == ["torch.nn.Linear(2, 1)(x.float())"]
    assert "results were not compared, because two runs of the reference disagree" in outcome.stderr


def test_an_edit_that_never_ran_is_not_proven(fix):
    outcome = fix("""
        x = np.ones(2)
        x = x.to(device)
        if len(sys.argv) > 1:
            x = torch.from_numpy(x)
    """)
    assert outcome.stdout == "" and "the edited code never ran" in outcome.stderr


def test_a_patch_that_only_moves_the_crash_is_dropped(scripted, write):
    write("main.py", "from faults import check\nn = 1; check('lossy')\npass\nprint('a' * n)\n")
    outcome = scripted("fix", "main.py", fixes={"lossy": [("1; check('lossy')", "1.0")]})
    assert outcome.stdout == "" and "then failed with TypeError" in outcome.stderr


def test_a_helper_names_nothing_that_only_the_script_binds(fix):
    program = """
        import torch
        def encode():
            return torch.tensor([0, 1])
        if __name__ == "__main__":
            device = "cuda" if torch.cuda.is_available() else "cpu"
            torch.nn.Embedding(3, 2).to(device)(encode())
    """
    assert fix(program, start="").added == ["torch.nn.Embedding(3, 2).to(device)(encode().to(device))"]


def test_a_program_that_can_choose_is_given_no_literal_device(fix):
    program = """
        import torch
        def place(model):
            if not torch.cuda.is_available():
                return model
            return model.cuda()
        model = place(torch.nn.Linear(2, 2))
        x = torch.ones(2)
        model(x)
    """
    assert fix(program, start="").added == ["x = torch.ones(2, device=next(model.parameters()).device)"]


def test_a_move_does_not_block_if_its_neighbour_does_not(fix):
    outcome = fix("""
        for x, y in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.ones(4), torch.ones(4)), 2):
            x = x.to(device, non_blocking=True)
            x + y
    """)
    assert outcome.added == ["y = y.to(device, non_blocking=True)"]


def test_large_values_are_not_narrowed_for_a_reader_that_did_not_run(fix):
    outcome = fix("""
        stamps = torch.from_numpy(1.7e9 + np.arange(2) * 7.5)
        torch.nn.Linear(2, 1)(stamps)
        if len(sys.argv) > 1:
            print(stamps[1] - stamps[0])
    """)
    assert outcome.added == ["torch.nn.Linear(2, 1)(stamps.float())"]


def test_a_parameter_is_not_left_unused(fix):
    outcome = fix("""
        def table(dtype=torch.float64):
            return torch.ones(2, dtype=dtype)
        torch.nn.Linear(2, 1)(table())
    """)
    assert outcome.added == ["return torch.ones(2, dtype=dtype).float()"]


def test_the_help_of_a_plain_run_stays_clear_of_what_only_a_comparison_could_show(miscast, write):
    write("train.py", PRELUDE + PROGRAMS["timestamps are subtracted before they are narrowed"])
    fix = miscast("run", "train.py").findings[0]["fix"]
    assert (fix["safe"], fix["summary"]) == (True, "cast it to float32 once it is computed")


def test_a_repair_in_memory_does_not_part_a_tensor_from_its_alias(miscast, write):
    write("train.py", START + "x = torch.tensor([7, 9])\nx.data.div_(2)\nprint(x.tolist())\n")
    outcome = miscast("run", "--keep-going", "train.py")
    assert outcome.stdout == "" and "shares its memory with another tensor" in outcome.stderr


def test_a_repair_in_memory_does_not_truncate_a_later_array(miscast, write):
    write("train.py", START + "for row in ([1, 2], [0.5, 2]):\n    print(torch.tensor(np.array(row, object)).tolist())")
    assert miscast("run", "--keep-going", "train.py").stdout == "[1, 2]\n[0.5, 2.0]\n"


def test_a_long_job_is_held_to_the_steps_of_its_first_minute(fix):
    outcome = fix("""
        model = torch.nn.Linear(2, 1).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        began = time.time()
        for step in range(10**9):
            time.time = lambda: began + 25 * step
            model(torch.ones(2)).sum().backward()
            optimizer.step()
        print(model(torch.zeros(2)).sum())
    """)
    assert outcome.added == ["model(torch.ones(2, device=device)).sum().backward()"]
    assert "same 4 losses" in outcome.stderr and "each run was stopped after 3 steps" in outcome.stderr
    assert [place["line"] for place in outcome.report["unreached"]] == [11]


def test_an_interrupted_search_prints_what_it_has_proven(fix, tmp_path):
    pytest.importorskip("psutil")
    outcome = fix("""
        torch.nn.Linear(2, 1).to(device)(torch.ones(2))
        if device == "cpu":
            import psutil; psutil.Process().parent().parent().send_signal(2)
            time.sleep(60)
    """)
    assert outcome.status == -2
    assert outcome.added == ["torch.nn.Linear(2, 1).to(device)(torch.ones(2, device=device))"]
    assert "device=device" not in (tmp_path / "train.py").read_text()


def test_a_cast_waits_for_the_batches_that_another_fault_hides(fix):
    outcome = fix("""
        for y in torch.tensor([[1.0, 0.0], [0.5, 1.5]]):
            torch.nn.functional.cross_entropy(torch.ones(2, 3), y)
            array = np.ones(2)
            array.to(device)
    """)
    assert outcome.added == ["torch.as_tensor(array).to(device)"]
    assert "holds fractions such as 0.5" in outcome.stderr
