"""A report never says that all is well of a program that crashed, nor blames it for what we did."""

import json
import signal
from textwrap import dedent

import pytest
from support.commands import python

from miscast.model.memory import GpuMemory
from miscast.model.settings import Settings
from miscast.model.sizes import GIB
from miscast.runtime.records.events import Crash, Cut, Entry, Excuse, Failure
from miscast.runtime.session.verdict import conclude

OWN, OF_A_PEER = Failure(None, frozenset(), False), Failure(None, frozenset(), True)
STEPS, TIME, EXCUSED = Cut("--max-steps", True), Cut("--timeout", True), Excuse("refused", True)
LOADER = """
import numpy as np, torch
features, labels, model = torch.randn(100, 4), torch.zeros(100), torch.nn.Linear(4, 3)
loader = torch.utils.data.DataLoader(features, 10)
scores = torch.cat([model(batch) for batch in loader])
"""
REFUSING = """
import concurrent.futures, multiprocessing, sys, threading
from miscast.runtime.session import process
def upload():
    error = OSError("the upload was refused")
    process.current.excuse(error, "an upload was not sent")
    raise error
"""


@pytest.mark.parametrize(
    ("events", "status", "outcome"),
    [
        ([], 0, "finished"),
        ([], -signal.SIGSEGV, "failed"),
        ([], -signal.SIGTERM, "interrupted"),
        ([TIME], -signal.SIGKILL, "stopped"),
        ([TIME, OWN], 1, "stopped"),
        ([OWN, Crash("", ()), TIME], -signal.SIGTERM, "failed"),
        ([STEPS, OF_A_PEER], 1, "stopped"),
        ([OWN, STEPS], 1, "failed"),
        ([EXCUSED], 0, "finished"),
        ([EXCUSED, OF_A_PEER], 1, "stopped"),
        ([EXCUSED, OWN], 1, "failed"),
    ],
)
def test_the_outcome(events, status, outcome):
    entries = [Entry(event, at, at) for at, event in enumerate(events)]
    report = conclude(entries, status, Settings(max_steps=1, timeout=1))
    assert report.outcome == outcome and report.ending


def test_a_timeout_that_never_came_says_so():
    assert conclude([], 0, Settings(timeout=9)).ending == ("--timeout cut nothing: the run ended within 9 s.",)


def test_no_format_calls_a_crash_a_success(bare_miscast, write):
    write("a.py", "import no_such_module")
    text, github = (bare_miscast("run", "--format", name, "a.py") for name in ("text", "github"))
    assert text.report["outcome"] == "failed"
    for outcome in (text, github):
        assert "no findings" not in outcome.stderr and "The program exited with status 1." in outcome.stderr
    assert "::error title=miscast (failed)::" in github.stderr
    sarif = bare_miscast("run", "--format", "sarif", "a.py").stderr
    assert not json.loads(sarif[sarif.index("{") :])["runs"][0]["invocations"][0]["executionSuccessful"]


@pytest.mark.parametrize(
    ("line", "rules", "ending"),
    [
        ("scores.argmax(1) == labels", [], "is probably the cause"),
        ("scores.flatten() + torch.zeros(300)", [], "is probably the cause"),
        ("scores.view(100, 3)", [], "is probably the cause"),
        ("scores.argmax(1).tolist() + np.zeros(100)", [], "is probably the cause"),
        ("scores.tolist()[50]", [], "may be the cause"),
        ("model(scores)", ["shape-mismatch"], None),
        ("scores + torch.zeros(len(scores), 7)", ["shape-mismatch"], None),
        ("scores.cuda()[:, 0] + labels[:20]", ["device-mismatch"], None),
    ],
)
def test_a_crash_after_a_cut(miscast, write, line, rules, ending):
    write("a.py", LOADER + line)
    outcome = miscast("run", "--virtual", "cuda", "--max-batches", "2", "a.py")
    assert ([each["rule"] for each in outcome.findings], outcome.report["outcome"]) == (rules, "failed")
    assert f"--max-batches {ending}" in outcome.report["ending"][-1] if ending else not outcome.report["ending"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("upload()", "stopped"),
        ("try: upload()\nexcept OSError as error: raise RuntimeError('no luck') from error", "stopped"),
        ("try: upload()\nexcept OSError: raise RuntimeError('no luck')", "stopped"),
        ("try: upload()\nexcept OSError: sys.exit(2)", "stopped"),
        ("multiprocessing.get_context('fork').Pool(1).apply(upload)", "stopped"),
        ("concurrent.futures.ThreadPoolExecutor().submit(upload).result()", "stopped"),
        ("try: upload()\nexcept OSError: pass", "finished"),
        ("try: upload()\nexcept OSError: print(misspelled)", "failed"),
        ("try: upload()\nfinally: print(misspelled)", "failed"),
        ("try: upload()\nexcept OSError as error: raise ExceptionGroup('', [error, KeyError()]) from None", "failed"),
        (
            "child = multiprocessing.get_context('fork').Process(target=upload); child.start(); child.join(); 1/0",
            "failed",
        ),
    ],
)
def test_an_excused_error(bare_miscast, write, body, expected):
    write("a.py", REFUSING + body)
    outcome = bare_miscast("run", "a.py")
    assert outcome.report["outcome"] == expected
    assert ("Traceback" in outcome.stderr) == (expected == "failed")
    assert ("the rest was not checked" in outcome.stderr) == (expected == "stopped")


@pytest.mark.parametrize("flags", [(), ("--keep-going",)])
@pytest.mark.parametrize(("ending", "rules"), [("raise errors[-1]", ["device-mismatch"]), ("print(errors)", [])])
def test_an_error_that_is_kept_is_judged_if_it_is_raised_again(miscast, write, flags, ending, rules):
    program = """
        import torch
        errors = []
        for _ in range(2):
            try:
                torch.nn.Linear(2, 2).cuda()(torch.ones(2))
            except RuntimeError as error:
                errors.append(error)
        assert len(errors) == 2
        """
    write("a.py", dedent(program) + ending)
    outcome = miscast("run", "--virtual", "cuda", *flags, "a.py")
    assert ([each["rule"] for each in outcome.findings], outcome.status) == (rules, len(rules))


def test_a_frozen_exception_prints_as_under_python(bare_miscast, write):
    write(
        "a.py",
        "import dataclasses\n@dataclasses.dataclass(frozen=True)\nclass No(Exception): why: str\nraise No('rate')",
    )
    outcome = bare_miscast("run", "a.py")
    assert (outcome.status, outcome.report["internal_errors"]) == (1, [])
    assert "No: rate" in outcome.stderr and outcome.stderr.count('  File "') == 1


def test_a_thread_that_crashed_is_mentioned(bare_miscast, write):
    write("a.py", "import threading\nthreading.Thread(target=lambda: 1 / 0).start()")
    outcome = bare_miscast("run", "a.py")
    assert outcome.status == 0 and "an error ended a thread" in outcome.report["unchecked"][0]["message"]
    assert "no findings" not in outcome.stderr


def test_a_missing_framework_names_the_interpreter(bare_miscast, write):
    write("a.py", "import sys; print(sys.executable, end=''); import absent_framework")
    outcome = bare_miscast("run", "a.py")
    assert f"`absent_framework` is not installed for {outcome.stdout}." in outcome.stderr


@pytest.mark.parametrize(
    ("body", "outcome"), [("pass", "finished"), ("1 / 0", "failed"), ("raise KeyboardInterrupt", "interrupted")]
)
def test_the_outcome_under_pytest_and_watch(write, tmp_path, body, outcome):
    write("test_a.py", f"def test_it():\n    {body}")
    printed = python("-m", "pytest", "--miscast", "--miscast-report=report.json", cwd=tmp_path).stdout
    assert json.loads((tmp_path / "report.json").read_text())["outcome"] == outcome
    write("a.py", f"import miscast\ntry:\n    with miscast.watch() as found: {body}\nfinally:\n    print(found)")
    for text in (printed, python("a.py", cwd=tmp_path).stdout):
        assert ("no findings" in text) == (outcome == "finished")


CHILDREN = """
import multiprocessing, os, signal, subprocess, sys, time
def started(target, *args, daemon=False):
    child = multiprocessing.get_context("fork").Process(target=target, args=args, daemon=daemon)
    child.start()
    return child
def die():
    os.kill(os.getpid(), signal.SIGKILL)
SLEEP = [sys.executable, "-c", "import time; time.sleep(60)"]
"""


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("started(die).join()", "killed by SIGKILL"),
        ("started(die)", "killed by SIGKILL"),
        ("started(sys.exit, 'no data').join()", "exited with status 1"),
        ("started(lambda: 1 / 0).join()", "an error ended"),
        ("subprocess.run([sys.executable, '-c', 'import os; os.kill(os.getpid(), 9)'])", "killed by SIGKILL"),
        ("subprocess.call(f'cd . && A=1 {sys.executable} -c 1/0', shell=True)", "exited with status 1"),
        ("os.system(f'{sys.executable} absent.py')", "exited with status 2"),
        ("os.popen(f'{sys.executable} absent.py').close()", "exited with status 2"),
        ("child = started(time.sleep, 60); child.kill(); child.join()", None),
        ("child = started(time.sleep, 60); os.kill(child.pid, 9); child.join()", None),
        ("started(time.sleep, 60, daemon=True)", None),
        ("child = subprocess.Popen(SLEEP); child.terminate(); child.wait()", None),
        ("child = subprocess.Popen(SLEEP, start_new_session=True); os.killpg(child.pid, 9); child.wait()", None),
        ("with multiprocessing.get_context('fork').Pool(1) as pool: pool.map(os.system, ['true'])", None),
        ("subprocess.run(['grep', '-c', '^python', 'a.py'])", None),
        ("import library", None),
    ],
)
def test_a_child_that_was_lost_is_unchecked(bare_miscast, write, body, said):
    write("library.py", "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'raise SystemExit(1)'])")
    write("library-1.0.dist-info/RECORD", "library.py,,")
    write("a.py", CHILDREN + body)
    outcome = bare_miscast("run", "--strict", "a.py")
    assert [said in each["message"] for each in outcome.report["unchecked"]] == ([True] if said else [])
    assert (outcome.status, outcome.report["outcome"]) == (1 if said else 0, "finished")


@pytest.mark.parametrize(
    ("handler", "is_judged"),
    [
        ("sys.exit(error)", True),
        ("raise SystemExit(f'failed: {error}')", True),
        ("sys.exit(f'failed: {error!r}')", True),
        ("raise SystemExit(1) from error", True),
        ("kept = str(error)\nsys.exit(kept)", True),
        ("sys.exit(1)", False),
    ],
)
def test_an_error_that_an_exit_passes_on_is_judged(scripted, write, handler, is_judged):
    write("a.py", f"import sys, faults\ntry: faults.check('bad')\nexcept RuntimeError as error: {handler}")
    outcome = scripted("run", "a.py")
    assert (outcome.status, len(outcome.findings), outcome.report["outcome"]) == (1, is_judged, "failed")
    assert ("End that handler with `raise`" in outcome.stderr) != is_judged


@pytest.mark.parametrize(
    ("ending", "status", "said"), [("raise SystemExit(4)", 4, "exited with status 4"), ("{}['typo']", 1, "crashed")]
)
def test_a_failure_is_not_hidden_by_a_thread_that_lingers(bare_miscast, write, ending, status, said):
    write("a.py", f"import threading\nthreading.Timer(500, print).start()\n{ending}")
    outcome = bare_miscast("run", "--timeout", "3", "a.py")
    assert (outcome.status, outcome.report["outcome"]) == (status, "failed")
    assert outcome.report["ending"] == [f"The program {said}.", "--timeout ended what was still running after 3 s."]


def test_a_timeout_before_any_framework_checked_nothing(bare_miscast, write):
    write("a.py", "import time\ntime.sleep(500)\nimport torch")
    outcome = bare_miscast("run", "--timeout", "1", "--strict", "a.py")
    assert outcome.status == 1 and "nothing was checked" in outcome.report["unchecked"][0]["message"]


def test_a_pass_that_was_cut_is_mentioned():
    report = conclude([Entry(Cut("--max-batches"), 0, 0)], 0, Settings(max_batches=2))
    assert report.ending == ("--max-batches cut at least one pass over the data to 2 batches.",)


@pytest.mark.parametrize(
    ("handler", "is_judged"),
    [("Exception: sys.exit(1)", False), ("Exception as error: sys.exit(f'failed: {error}')", True)],
)
def test_a_mismatch_that_the_program_exits_at_is_named(miscast, write, handler, is_judged):
    main = "def main(): torch.nn.Linear(2, 2).cuda()(torch.ones(2))"
    write("a.py", f"import sys, torch\n{main}\ntry: main()\nexcept {handler}")
    outcome = miscast("run", "--virtual", "cuda", "a.py")
    assert len(outcome.findings) == is_judged
    assert ("after catching a `device-mismatch` error" in outcome.stderr) != is_judged


@pytest.mark.parametrize(
    ("device", "start", "fit"), [("cuda:0", 5, "unknown"), ("cuda:1", 5, "fits"), ("cuda:0", 15, "fits")]
)
def test_processes_that_share_a_gpu_must_fit_together(device, start, fit):
    first, second = (GpuMemory(name, 10 * GIB, 6 * GIB, 6 * GIB) for name in ("cuda:0", device))
    report = conclude([Entry(first, 0, 10), Entry(second, start, 20)], 0, Settings(memory=10 * GIB))
    assert report.fit.fit == fit
    assert ("2 processes share the GPU, and their peaks come to 12.0 GiB" in report.fit.sentence) == (fit == "unknown")
