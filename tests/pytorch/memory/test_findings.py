"""Whole programs that run out of memory, catch that, or leak."""

import pickle
from textwrap import dedent, indent

import pytest

SETUP = """\
import collections, torch
from torch import nn
from torch.utils.data import DataLoader
model = nn.Sequential(nn.Embedding(100, 4096), nn.Linear(4096, 4096), nn.Tanh()).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
loader = DataLoader(torch.zeros(8000, 512, dtype=torch.long), batch_size=8)
def train(output):
    output.sum().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
TOO_MUCH = "torch.ones(1 << 33, device='cuda')"


@pytest.fixture
def check(miscast, write):
    def run(program, *options):
        script = write("train.py", SETUP + dedent(program))
        outcome = miscast("check", "--card", "t4", *options, "train.py")
        assert not outcome.report["internal_errors"], outcome.stderr
        lines = script.read_text().splitlines()
        outcome.marked = [number for number, line in enumerate(lines, 1) if line.endswith("# here")]
        return outcome

    return run


def places(outcome):
    return [(finding["rule"], finding["location"]["line"]) for finding in outcome.findings]


def test_the_run_goes_on_and_the_finding_gives_the_whole_need(check):
    outcome = check(f"first = {TOO_MUCH}  # here\nsecond = {TOO_MUCH}\nprint('done')")
    assert (outcome.status, outcome.stdout, places(outcome)) == (1, "done\n", [("out-of-memory", *outcome.marked)])
    assert outcome.findings[0]["message"] == "the job needs 64.1 GiB, and a T4 has 14.4 GiB"
    assert "the job would fit on: h100, a100, h200" in outcome.stderr


def test_without_keep_going_the_error_ends_the_program(miscast, write):
    write("train.py", f"import torch\n{TOO_MUCH}\nprint('done')")
    outcome = miscast("run", "--dry", "--card", "t4", "train.py")
    assert (outcome.status, outcome.stdout, places(outcome)) == (1, "", [("out-of-memory", 2)])
    assert "at least 32.0 GiB" in outcome.findings[0]["message"]


@pytest.mark.parametrize(
    "handler",
    [
        "except torch.cuda.OutOfMemoryError:\n    size //= 2",
        "except RuntimeError as error:\n    if 'out of memory' not in str(error):\n        raise\n    size //= 2",
        "except RuntimeError as e:\n    if 'out of memory' in str(e):\n        size //= 2\n        continue\n    raise",
    ],
)
def test_an_error_that_the_program_catches_is_no_finding(check, handler):
    attempt = f"try:\n    torch.ones(size, device='cuda')\n    break\n{handler}"
    outcome = check(f"size = 1 << 33\nwhile True:\n{indent(attempt, '    ')}\nprint(size >> 30)")
    assert (outcome.status, outcome.stdout, outcome.findings) == (0, "2\n", [])


def test_a_library_can_find_the_batch_size(check):
    pytest.importorskip("accelerate")
    outcome = check("""
        from accelerate import find_executable_batch_size
        @find_executable_batch_size(starting_batch_size=16)
        def attempt(size):
            return len(torch.ones(size, 1 << 28, device="cuda"))
        print(attempt() < 15)
    """)
    assert (outcome.status, outcome.stdout, outcome.findings) == (0, "True\n", [])


@pytest.mark.parametrize(("use", "advice"), [("", "no_grad"), ("train", "batch of about")])
def test_evaluation_mode_is_blamed_only_if_nothing_is_trained(check, use, advice):
    outcome = check(f"{use}(model.eval()(torch.zeros(800, 512, dtype=torch.long, device='cuda')))")
    assert advice in outcome.findings[0]["advice"].splitlines()[0]


def test_each_gpu_has_its_own_entry(check):
    outcome = check("kept = torch.ones(1 << 33, device='cuda:1')", "--gpus", "2")
    assert [(gpu["device"], gpu["allocated"] >> 30) for gpu in outcome.report["memory"]] == [
        ("cuda:0", 0),
        ("cuda:1", 32),
    ]
    assert "32.0 GiB on cuda:1" in outcome.findings[0]["message"]


def test_the_snapshot_opens_in_pytorchs_viewer(check, tmp_path):
    from torch.cuda import _memory_viz

    check("train(model(next(iter(loader)).cuda()))", "--memory-snapshot", "memory.pickle")
    snapshot = pickle.loads((tmp_path / "memory.pickle").read_bytes())
    assert "total_allocated: 81." in _memory_viz.segsum(snapshot)
    assert "cudaMalloc" in _memory_viz.trace(snapshot)
    assert "train.py" in _memory_viz.memory(snapshot, format_flamegraph=str)
    assert "MemoryViz" in _memory_viz.trace_plot(snapshot)


def test_a_peak_that_was_not_counted_is_unchecked(miscast, write):
    write(
        "train.py", "import torch\ntorch.cuda.init()\ntorch.cuda.memory_allocated()\ntorch.cuda.max_memory_allocated()"
    )
    (unchecked,) = miscast("run", "--virtual", "cuda", "train.py").report["unchecked"]
    assert unchecked["location"]["line"] == 4


LEAKS = {
    "a list of outputs": """
        outputs = []
        with torch.no_grad():
            for step, tokens in enumerate(loader):
                outputs.append(model(tokens.cuda()))  # here
    """,
    "a meter": """
        class Meter:
            def __init__(self):
                self.reset()
            def reset(self):
                self.sum = 0
            def update(self, value):
                self.sum += value
        def evaluate():
            meter = Meter()
            for tokens in loader:
                meter.update(model(tokens.cuda()).mean())  # here
        evaluate()
    """,
    "a hook": """
        features = []
        model[1].register_forward_hook(lambda layer, inputs, output: features.append(output.detach()))  # here
        tokens = torch.zeros(8, 512, dtype=torch.long, device="cuda")
        step = 0
        while step < 5000:
            train(model(tokens))
            step += 1
    """,
    "a growing tensor": """
        everything = torch.empty(0, 512, 4096, device="cuda")
        for tokens in loader:
            everything = torch.cat([everything, model(tokens.cuda()).detach()])  # here
    """,
    "a dictionary over epochs": """
        history = collections.defaultdict(list)
        for epoch in range(50):
            for tokens in loader:
                output = model(tokens.cuda())
                history["first"].append(output[0, :64].detach().clone())  # here
                train(output)
    """,
    "an attribute of a module that no variable holds": """
        class Task(nn.Module):
            def __init__(self):
                super().__init__()
                self.outputs = []
            def forward(self, tokens):
                self.outputs.append(model(tokens.cuda()).detach())  # here
        collections.deque(map(Task(), loader))
    """,
    "a carried state": """
        state = 0
        for tokens in loader:
            state = torch.tanh(model(tokens.cuda()) + state)  # here
    """,
}
NO_LEAKS = {
    "small values": """
        losses = []
        for tokens in loader:
            loss = model(tokens.cuda()).mean()
            train(loss)
            losses.append(loss)
    """,
    "the first few batches": """
        samples = []
        for step, tokens in enumerate(loader):
            if step < 8:
                samples.append(model(tokens.cuda()))
    """,
    "an early break": """
        outputs = []
        for step, tokens in enumerate(loader):
            outputs.append(model(tokens.cuda()))
            if step == 10:
                break
    """,
    "a bounded queue": """
        recent = collections.deque(maxlen=16)
        for tokens in loader:
            recent.append(model(tokens.cuda()))
    """,
    "a list that is flushed": """
        waiting = []
        def flush():
            waiting.clear()
        for step, tokens in enumerate(loader):
            waiting.append(model(tokens.cuda()))
            if step % 20 == 19:
                flush()
    """,
    "a cache": """
        masks = {}
        for step, tokens in enumerate(loader):
            if step % 5 not in masks:
                masks[step % 5] = torch.ones(8192, 8192, device="cuda")
    """,
    "a cache of keys and values": """
        for tokens in loader:
            cache = []
            for position in range(6):
                cache.append(model(tokens.cuda()).detach())
    """,
    "losses summed until a step": """
        total = 0
        for step, tokens in enumerate(loader):
            total = total + model(tokens.cuda()).mean()
            if step % 8 == 7:
                train(total)
                total = 0
    """,
    "a list for each epoch": """
        for epoch in range(50):
            firsts = []
            for tokens in loader:
                firsts.append(model(tokens.cuda())[0, :64].detach().clone())
    """,
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_is_named_at_the_line_that_keeps_the_tensors(check, name):
    outcome = check(LEAKS[name], "--max-steps", "4")
    assert places(outcome) == [("memory-growth", *outcome.marked)], outcome.stderr


@pytest.mark.parametrize("name", NO_LEAKS)
def test_bounded_growth_is_no_finding(check, name):
    outcome = check(NO_LEAKS[name])
    assert (outcome.status, outcome.findings) == (0, []), outcome.stderr


def test_a_leak_in_a_loop_with_no_loader_is_named_when_it_fills_the_card(check):
    outcome = check("""
        tokens, total, losses = torch.zeros(1280, 512, dtype=torch.long), 0, []
        for start in range(0, len(tokens), 16):
            loss = model(tokens[start : start + 16].cuda()).square().mean()
            losses.append(loss.detach())
            total = total + loss  # here
    """)
    assert sorted(places(outcome)) == [("memory-growth", *outcome.marked), ("out-of-memory", outcome.marked[0] - 2)]
    assert "`total` keeps" in outcome.stderr.split("have it let go of their graphs")[0].splitlines()[-1]
    assert "would fit with a batch" not in outcome.stderr


def test_a_leak_that_fills_the_card_is_named_beside_the_error(miscast, write):
    write("train.py", SETUP + dedent(LEAKS["a list of outputs"]))
    outcome = miscast("run", "--dry", "--memory", "1GiB", "train.py")
    assert sorted(finding["rule"] for finding in outcome.findings) == ["memory-growth", "out-of-memory"]
    assert "the first rounds fitted" in outcome.stderr


@pytest.mark.parametrize(("most_kept", "fits"), [(None, False), (6, True)])
def test_a_pass_goes_on_while_a_library_keeps_more_of_each_batch(check, most_kept, fits):
    outcome = check(f"""
        for batch in loader:
            train(model(batch.cuda()))
        with torch.no_grad():
            collections.deque(map(model, map(torch.Tensor.cuda, DataLoader(loader.dataset, 64))), {most_kept})
    """)
    assert [finding["rule"] for finding in outcome.findings] == ([] if fits else ["out-of-memory"])
    assert ("What ran fits" in outcome.stderr, "it needs at least" in outcome.stderr) == (fits, not fits), (
        outcome.stderr
    )
