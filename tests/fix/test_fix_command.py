"""The engine, on programs whose faults and candidate fixes are scripted."""

import re
import subprocess
from textwrap import dedent

import pytest
from support.commands import python

from miscast.fix.search import MAX_RUNS

HEADER = "from faults import check, has_gpu\n"
GOOD = "'good'"


@pytest.fixture
def fix(scripted, write):
    def fix(text, fixes, *options, **more):
        script = write("main.py", HEADER + dedent(text).lstrip("\n"))
        outcome = scripted("fix", *options, "main.py", fixes=fixes, **more)
        outcome.text = script.read_text().removeprefix(HEADER)
        outcome.runs = len(re.findall(r"^miscast: run \d+", outcome.stderr, re.MULTILINE))
        assert outcome.report["internal_errors"] == []
        return outcome

    return fix


def to_good(*values):
    return {value: [(repr(value), GOOD)] for value in values}


def test_a_clean_program_runs_once_and_is_left_alone(fix):
    outcome = fix("print('hello')", {}, "--write")
    assert (outcome.status, outcome.stdout, outcome.runs) == (0, "", 1)


def test_all_faults_are_proven_together(fix):
    outcome = fix("check('a'); check('b')\ncheck('c', 'warning')\ncheck('d', 'note')", to_good(*"abcd"), "--write")
    assert outcome.text == "check('good'); check('good')\ncheck('good', 'warning')\ncheck('d', 'note')"
    assert (outcome.status, outcome.runs) == (0, 4)
    assert [(found["fixed"], found["fix"]["proven"]) for found in outcome.of("error", "warning")] == [(True, True)] * 3


@pytest.mark.parametrize("tool", [["git", "apply"], ["patch", "-p1"]], ids=" ".join)
def test_without_write_stdout_is_a_diff_that_applies(fix, tmp_path, tool):
    outcome = fix("print('noise')\ncheck('a')", to_good("a"))
    assert (outcome.status, outcome.text) == (1, "print('noise')\ncheck('a')")
    subprocess.run(tool, input=outcome.stdout, text=True, cwd=tmp_path, check=True)
    assert (tmp_path / "main.py").read_text().endswith("check('good')")


@pytest.mark.parametrize("wrong", ["('a')", "undefined", "'b'", "'good' +", "'good' if has_gpu() else 1 / 0"])
def test_a_wrong_candidate_gives_way_to_the_next(fix, wrong):
    outcome = fix("check('a')\ncheck('z')\n", {"a": [("'a'", wrong), ("'a'", GOOD)], **to_good("z")}, "--write")
    assert (outcome.status, outcome.text) == (0, "check('good')\ncheck('good')\n")


def test_a_patch_that_breaks_a_later_line_is_found_among_good_ones(fix):
    program = "n = 1; check('a')\ncheck('b')\ncheck('c')\nprint(1 / n)\n"
    outcome = fix(program, {"a": [("1; check('a')", "0")], **to_good("b", "c")}, "--write")
    assert (outcome.status, outcome.text) == (1, "n = 1; check('a')\ncheck('good')\ncheck('good')\nprint(1 / n)\n")
    assert (outcome.findings[0]["fixed"], outcome.findings[0]["fix"]) == (False, None)
    assert "ZeroDivisionError" in outcome.findings[0]["notes"][0]["text"]


def test_a_new_fault_is_forgiven_when_a_further_fix_removes_it(fix):
    outcome = fix("check('a')", {"a": [("'a'", "'b'")], **to_good("b")}, "--write")
    assert (outcome.status, outcome.text) == (0, "check('good')")


def test_a_later_fault_that_comes_to_light_is_not_the_patchs_doing(fix):
    fixes = {"lossy one": [("check('lossy one')", "x = 1\ny = 2")]}
    outcome = fix("check('lossy one')\npass\ncheck('lossy two')\n", fixes, "--write")
    assert (outcome.status, outcome.text) == (1, "x = 1\ny = 2\npass\ncheck('lossy two')\n")
    assert [(found["location"]["line"], found["fixed"]) for found in outcome.findings] == [(2, True), (4, False)]


def test_a_patch_that_stops_the_program_earlier_is_dropped(fix):
    program = "n = 1\npass\nprint(1 / n)\ncheck('lossy')\n"
    assert fix(program, {"lossy": [("n = 1", "n = 0")]}, "--write").text == program


def test_a_new_fault_before_the_old_stop_is_the_patchs_doing(fix):
    program = "x = 'good'\npass\ncheck(x)\npass\ncheck('good' if x == 'b' else 'lossy')\n"
    assert fix(program, {"lossy": [("x = 'good'", "x = 'b'")]}, "--write").text == program


def test_a_failure_that_is_no_mismatch_is_shown_and_does_not_block_the_fix(fix):
    outcome = fix("check('a')\nopen('absent.csv')\n", to_good("a"), "--write")
    assert (outcome.status, outcome.text) == (1, "check('good')\nopen('absent.csv')\n")
    assert "FileNotFoundError" in outcome.stderr


@pytest.mark.parametrize(("demand", "runs"), [("assert has_gpu(), 'no CUDA'", 3), ("assert has_gpu()", 4)])
def test_a_script_that_never_ran_on_a_cpu_is_not_held_to_it(fix, demand, runs):
    outcome = fix(f"{demand}\ncheck('a')", to_good("a"), "--write")
    assert (outcome.status, outcome.text, outcome.runs) == (0, f"{demand}\ncheck('good')", runs)


def test_a_patch_may_not_tie_a_portable_script_to_a_gpu(fix):
    program = "check('good')\ndevice = None; check('a')\nassert device is None or has_gpu(), 'no CUDA'\n"
    assert fix(program, {"a": [("None; check('a')", "'cuda'")]}, "--write").text == program


def test_identical_edits_merge_and_overlapping_ones_wait(fix):
    fixes = {"a": [("x = 'a'", "x = 'good'")], "b": [("; y = 'b'", "; y = 'good'")]}
    outcome = fix("x = 'a'; y = 'b'\ncheck(x)\ncheck(x)\ncheck(y)\n", fixes, "--write", "--virtual", "off")
    assert (outcome.status, outcome.runs) == (0, 3)
    assert outcome.text.startswith("x = 'good'; y = 'good'\n")


def test_an_unsafe_edit_needs_the_flag(fix):
    fixes = {"a": [("'a'", GOOD, False)]}
    assert fix("check('a')", fixes, "--write").text == "check('a')"
    assert fix("check('a')", fixes, "--write", "--unsafe").text == "check('good')"


def test_the_number_of_runs_is_capped_and_what_is_proven_is_kept(fix):
    values = [f"lossy {number}" for number in range(MAX_RUNS + 2)]
    outcome = fix("".join(f"check({value!r})\npass\n" for value in values), to_good(*values), "--write")
    assert (outcome.status, outcome.runs) == (1, MAX_RUNS - 1)  # the last is kept for a repeat on the CPU
    assert outcome.text.count(GOOD) == MAX_RUNS - 4
    assert f"limit of {MAX_RUNS} runs" in outcome.stderr


def test_every_trial_has_the_same_input_and_files(fix, tmp_path):
    program = "import os\nassert input() == 'typed'\nos.mkdir('out')\nopen('out/log', 'x')\ncheck('a')"
    outcome = fix(program, to_good("a"), "--write", stdin="typed\n")
    assert (outcome.status, outcome.runs, outcome.report["discarded_files"]) == (0, 4, ["out/log"])


@pytest.mark.parametrize(
    "start",
    [
        "import work; work.run()",
        "import subprocess, sys; subprocess.run([sys.executable, 'work.py'], check=True)",
        "import subprocess, sys; subprocess.run([sys.executable, '-m', 'work'], check=True)",
        "import multiprocessing, work\nif __name__ == '__main__':\n"
        "    multiprocessing.get_context('spawn').Process(target=work.run).start()",
    ],
)
def test_the_overlay_reaches_modules_and_children_and_leaves_no_bytecode(fix, scripted, write, start):
    body = "def run():\n    assert __file__.endswith('work.py')\n    check('evil')\nif __name__ == '__main__': run()\n"
    write("work.py", HEADER + body)
    assert "+    check('good')" in fix(start, to_good("evil"), "--virtual", "off").stdout
    assert scripted("run", "main.py", fixes={}).status == 1


def test_a_real_interpreter_runs_the_trials(scripted, write, tmp_path):
    script = write("main.py", HEADER + "check(input())\ncheck('a')")
    options = {"cwd": tmp_path, "stdin": "good\n", "env": {"FIXES": repr(to_good("a"))}}
    outcome = python("-m", "miscast", "fix", "--write", "main.py", **options)
    assert outcome.status == 0, outcome.stderr
    assert script.read_text().endswith("check('good')")
