"""The editor's task, the pre-commit hook and the GitHub action, each run as its host would run it."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import yaml
from support.commands import python

from miscast.model.findings import Finding, InternalError, Report, Unchecked
from miscast.model.places import Span
from miscast.report import formats

ROOT = Path(__file__).parents[2]
PROGRAM = """
    import torch
    weights = torch.ones(2).cuda()
    batch = torch.ones(2)
    batch.cuda()
    weights + batch
"""


def test_each_finding_is_one_line_whatever_its_text(tmp_path):
    span = Span(str(tmp_path / "a.py"), 4, 5, 6, 9)
    findings = (
        Finding("dtype-mismatch", "dtype", "error", "one\nb.py:1:1: error[x]: \x1b[2J", span),
        Finding("device-mismatch", "device", "warning", "nowhere", None),
    )
    report = Report(findings, (Unchecked("a kernel", span),), (InternalError("KeyError: 1", "Traceback"),))
    assert formats.render("concise", report, str(tmp_path)).splitlines() == [
        "a.py:4:5: error[dtype-mismatch]: one\\nb.py:1:1: error[x]: \\x1b[2J",
        "miscast: warning[device-mismatch]: nowhere",
        "a.py:4:5: unchecked: a kernel",
        "miscast: internal error: KeyError: 1",
        "1 error, 1 warning, 1 unchecked, 1 internal error.",
    ]


def test_the_editors_task_finds_each_fault(miscast, write):
    (task,) = json.loads((ROOT / "docs/ci.md").read_text().split("```json")[1].split("```")[0])["tasks"]
    path, pattern = write("my train.py", PROGRAM), task["problemMatcher"]["pattern"]
    outcome = miscast(*(word.replace("${file}", str(path)) for word in task["args"][2:]))
    matches = re.finditer(pattern["regexp"], outcome.stderr, re.MULTILINE)
    assert [[each[pattern[key]] for key in ("file", "line", "severity", "code")] for each in matches] == [
        ["my train.py", "4", "warning", "discarded-conversion"],
        ["my train.py", "5", "error", "device-mismatch"],
    ]


def test_a_finding_begins_its_line_after_one_that_the_program_left_unfinished(write):
    path = write("train.py", "import torch\nprint('step 1', end='')\ntorch.ones(2).cuda() + torch.ones(2)\n")
    command = [sys.executable, "-m", "miscast", "run", "--format", "concise", path.name]
    screen = subprocess.run(command, cwd=path.parent, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert "step 1\ntrain.py:3:" in screen.stdout


def test_so_does_an_annotation(bare_miscast, write):
    write("train.py", "import os\nos.write(2, b'step 1')\nos._exit(1)\n")
    assert "step 1\n::error " in bare_miscast("run", "--timeout", "60", "--format", "github", "train.py").stderr


def test_the_hook_fails_on_a_fault_and_may_write_over_its_own_output(miscast, write):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    path = write("train.py", PROGRAM)
    for _ in range(2):
        assert miscast(*shlex.split(hook["entry"])[1:], "--output", "found", "train.py").status == 1
    assert "train.py:5:1: error[device-mismatch]: " in path.with_name("found").read_text()


def test_the_action_passes_its_inputs_on_as_words_and_the_status_back(write, tmp_path):
    step = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]
    inputs = {"options": "--card l4", "program": "'my train.py' '$(touch ran)' ; *"}
    env = {key: re.sub(r"\$\{\{ inputs.(\w+) }}", lambda m: inputs[m[1]], text) for key, text in step["env"].items()}
    write("my train.py", "import sys; print(sys.argv[1:]); sys.exit(3)")
    outcome = python(write("step.py", step["run"]), cwd=tmp_path, env=env)
    assert outcome.stdout == "['$(touch ran)', ';', '*']\n"
    assert outcome.status != 0 and "::error title=miscast (failed)" in outcome.stderr
