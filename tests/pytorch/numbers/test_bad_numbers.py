"""Programs in which numbers go bad without an error, and correct ones that are full of infinities."""

import math
import re
import runpy
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support.marked import parse
from torch.utils._python_dispatch import TorchDispatchMode

from miscast import rules
from miscast.frameworks.pytorch.core import modestack
from miscast.frameworks.pytorch.diagnosis.numbers import graphs, reading
from miscast.frameworks.pytorch.intercept import operators

PROGRAMS = list(parse(Path(__file__).with_name("programs.txt").read_text()))
HIDES_WHAT_IT_SAVED = torch.__version__ < (2, 10)
READ_WHAT_WAS_SAVED = (
    "a missing reading in a late batch",
    "a mean that flushes in a half model",
    "a late batch that a variable holds",
)


def findings_of(source, host, folder):
    (path := folder / "program.py").write_text(source)
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor() as apart:  # or it would be taken for a test
        if error := apart.submit(runpy.run_path, str(path)).exception():
            assert "the program fails" in source, error
            host.adapter.examine(error)
    for callback in host.callbacks:
        callback()
    verdicts = filter(None, map(rules.judge, host.evidence))
    found = {each.finding.cause: each.finding for each in verdicts if each.finding.severity == "warning"}
    return list(found.values())


def told(finding):
    return "\n".join([finding.message, *(each.text for each in (*finding.labels, *finding.notes)), finding.advice])


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
def test_a_program_gets_its_one_finding(program, virtual_cuda, tmp_path):
    if HIDES_WHAT_IT_SAVED and program.name in READ_WHAT_WAS_SAVED:
        pytest.skip("a node of this release does not show what it saved")
    findings = findings_of(program.source, virtual_cuda, tmp_path)
    assert [each.rule for each in findings] == [program.rule] * bool(program.rule), list(map(told, findings))
    for finding in findings:
        assert [finding.location.line] == program.lines_marked("fails"), told(finding)
        assert ([finding.origin.line] if finding.origin else []) == program.lines_marked("origin"), told(finding)
        for words in re.search("# says: (.*)", program.body)[1].split(" | "):
            assert words in told(finding)


def test_an_ordinary_function_is_soon_left_alone(watched_cpu):
    ones = torch.ones(3)
    ones.relu()
    watched = modestack.ours.handlers[torch.Tensor.relu]
    for _ in range(100):
        ones.relu()
    assert modestack.ours.handlers[torch.Tensor.relu].__module__ == operators.__name__ != watched.func.__module__


def test_calls_are_followed_only_while_a_bad_value_lives(watched_cpu):
    calm = modestack.ours.handlers
    logarithms = torch.zeros(3).log()
    assert modestack.ours.handlers is not calm
    logarithms.clamp_(min=-100)
    assert modestack.ours.handlers is calm
    torch.zeros(3).log()
    assert modestack.ours.handlers is calm


def test_a_distant_device_is_read_only_after_damage(watched_cpu, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "is_near", lambda tensor: False)
    monkeypatch.setattr(reading, "_FLOAT32", None)
    once = PROGRAMS[0].prelude + "model, _ = linear()\nprint(model(noise(8, 4)).log().sum().item())\n"
    (finding,) = findings_of(once, watched_cpu, tmp_path)
    assert "the operation that first made it is unknown" in finding.message
    assert "on a real GPU single operations are not read" in told(finding)


def test_the_batch_after_damage_shows_the_cause(watched_cpu, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "is_near", lambda tensor: False)
    monkeypatch.setattr(reading, "_FLOAT32", None)
    twice = "model, _ = linear()\nfor _ in range(2):\n    print(model(noise(8, 4)).log().sum().item())\n"
    (finding,) = findings_of(PROGRAMS[0].prelude + twice, watched_cpu, tmp_path)
    assert finding.message.startswith("`log(-")


def test_a_tests_values_are_no_output(watched_cpu):
    assert math.isnan((torch.zeros(()) / 0).item())
    assert watched_cpu.evidence == []


def test_the_programs_own_modes_see_nothing_of_the_watch(watched_cpu):
    seen = []

    class Noting(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func.__name__)
            return func(*args, **kwargs or {})

    zeros = torch.zeros(3)
    with Noting():
        zeros.log().exp()
    assert seen == ["log.default", "exp.default"]


@pytest.mark.parametrize("shape", [(5, 7), (40,), (1, 1, 50), (3, 20, 2)])
def test_chunks_cover_a_tensor_once(shape, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK", 8)
    tensor = torch.arange(float(math.prod(shape))).view(shape).transpose(0, -1)
    parts = list(reading.chunks(tensor))
    assert max(map(torch.numel, parts)) <= 8
    assert torch.cat([part.flatten() for part in parts]).tolist() == tensor.flatten().tolist()


@pytest.mark.skipif(HIDES_WHAT_IT_SAVED, reason="a node of this release does not show what it saved")
def test_a_node_shows_what_it_saved_unless_a_hook_packed_it():
    leaf = torch.ones(2, requires_grad=True)
    assert graphs.saved_by(leaf.log().grad_fn)["self"].tolist() == [1, 1]
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor, pytest.fail):
        assert graphs.saved_by(leaf.log().grad_fn) == {}


def test_a_warm_up_reads_no_parameters(watched_cpu, monkeypatch):
    weight = torch.ones(4, dtype=torch.bfloat16, requires_grad=True)
    weight.grad, optimizer, read = torch.ones_like(weight), torch.optim.SGD([weight]), []
    monkeypatch.setattr(reading, "is_finite", lambda tensor: read.append(tensor) or True)
    for step in range(1, 10):
        optimizer.param_groups[0]["lr"] = 1e-6 * step
        optimizer.step()
    assert (len(read), watched_cpu.evidence) == (2, [])


def train_in_half(rates, dtype=torch.bfloat16, size=4):
    weight = torch.ones(size, dtype=dtype, requires_grad=True)
    weight.grad, optimizer = torch.ones_like(weight), torch.optim.Adam([weight])
    for rate in rates:
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()


@pytest.mark.parametrize(
    ("settings", "training", "found", "said"),
    [
        ({"max_steps": 3}, ([1e-6] * 3,), ["LostUpdates"], None),
        ({"max_steps": 3}, ([0.1] * 3,), [], None),
        ({"max_steps": 3}, ([1e-6, 2e-6, 3e-6],), [], "after any warm-up"),
        ({"max_steps": 3}, ([1e-6, 2e-6, 3e-6], torch.float32), [], None),
        ({"max_steps": 2}, ([1e-6] * 2,), [], "takes 3 steps"),
        ({}, ([1e-6] * 2,), [], None),
        ({"dry": True}, ([1e-6] * 2, torch.bfloat16, 1 << 23), [], "a dry run"),
        ({"dry": True}, ([1e-3] * 2, torch.float16, 1 << 23), ["LostEpsilon"], "a dry run"),
    ],
)
def test_a_short_run_judges_the_updates_or_says_that_it_did_not(adapted, settings, training, found, said):
    with adapted(virtual="cuda", **settings) as host:
        train_in_half(*training)
        for callback in host.callbacks:
            callback()
    assert [type(each.facts).__name__ for each in host.evidence] == found
    assert [said in each for each in host.disclosures] == [True] * bool(said)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("Normal(0.0, torch.tensor([1, -0.25]))", "it holds -0.25, but `scale` must be above 0"),
        ("Normal(torch.tensor(math.nan), 1.0)", "it holds NaN, but `loc` must be a number"),
        ("Uniform(0.0, torch.tensor([4.0, 2])).log_prob(torch.tensor(3.0))", "3, but `value` must be from 0 to 2"),
        ("Dirichlet(torch.tensor([1.0, 0]))", "it holds 0, but `concentration` must be above 0"),
        ("Dirichlet(torch.ones(2)).log_prob(torch.ones(2))", "`value` must be probabilities that sum to 1"),
    ],
)
def test_a_distribution_tells_its_constraint_and_the_value(virtual_cuda, tmp_path, call, reason):
    (path := tmp_path / "program.py").write_text(f"import math, torch\ntorch.distributions.{call}\n")
    with ThreadPoolExecutor() as apart:  # an error that a test catches is no finding
        error = apart.submit(runpy.run_path, str(path)).exception()
    assert rules.judge(virtual_cuda.adapter.examine(error)).finding.message.endswith(reason)
