"""A trial from the outside: signals, the terminal, and what is left when it is killed."""

import os
import signal
import subprocess
import sys
import time

import pytest
from support.commands import environment

pytestmark = pytest.mark.skipif(os.name != "posix", reason="there are no trials on Windows")

TRIAL = ("run", "--max-batches", "1")
HEADER = "import os, signal, subprocess, sys, time; from faults import check\nopen('best.pt', 'w').write('half')\n"
HEADER += "signal.alarm(100); signal.signal(2, signal.default_int_handler)\n"  # a shell's `&` has SIGINT ignored


@pytest.fixture
def start(scripted, write, tmp_path):
    """Starts the real command in a session of its own, and waits for the program's first line."""
    started = []
    (tmp_path / "temporary").mkdir()
    write("best.pt", "trained")

    def start(text, *words):
        write("main.py", HEADER + text)
        command = [sys.executable, "-m", "miscast", *words, "main.py"]
        variables = environment(TMPDIR=str(tmp_path / "temporary"), PYTHONUNBUFFERED="1")
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen(command, cwd=tmp_path, env=variables, text=True, process_group=0, **pipes))
        started[-1].first_line = started[-1].stdout.readline()
        return started[-1]

    yield start
    for job in started:
        job.kill()
        job.communicate()
    assert (tmp_path / "best.pt").read_text() == "trained"


def soon(condition):
    for _ in range(2000):
        if condition():
            return True
        time.sleep(0.01)
    return False


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR1"])
def test_a_signal_reaches_the_program_once(start, send, name):
    program = f"got = []; signal.signal(signal.{name}, lambda *_: got.append(1)); print()\n"
    job = start(program + "while not got: time.sleep(0.01)\ntime.sleep(0.5); print(len(got))", *TRIAL)
    send(job.pid, getattr(signal, name))
    assert (job.communicate()[0], job.returncode) == ("1\n", 0)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_that_ends_the_program_gives_a_report_and_ends_miscast(start, tmp_path, name):
    job = start("check('odd', 'warning'); print(); time.sleep(60)", *TRIAL)
    os.killpg(job.pid, getattr(signal, name))
    assert "the value is odd" in job.communicate()[1]
    assert (job.returncode, os.listdir(tmp_path / "temporary")) == (-getattr(signal, name), [])


def test_sigterm_ends_a_program_that_is_inside_a_long_native_call(start):
    job = start("print(); sum(range(10**13))", *TRIAL)
    time.sleep(0.1)
    job.terminate()
    assert "cut short by SIGTERM" in job.communicate(timeout=30)[1]
    assert job.returncode == -signal.SIGTERM


def test_a_launcher_that_answers_a_signal_with_an_error_was_interrupted(scripted, write):
    write("main.py", "class SignalException(Exception):\n    sigval = 15\nraise SignalException")
    outcome = scripted(*TRIAL, "main.py")
    assert outcome.report["outcome"] == "interrupted" and "cut short by SIGTERM" in outcome.stderr


@pytest.mark.parametrize("name", ["SIGKILL", "SIGSEGV"])
def test_a_sudden_death_of_the_program_gives_a_report(scripted, write, name):
    no_core = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    write("main.py", f"{HEADER}{no_core}check('odd', 'warning'); signal.raise_signal(signal.{name})")
    outcome = scripted(*TRIAL, "main.py")
    assert (outcome.status, outcome.report["outcome"]) == (128 + getattr(signal, name), "failed")
    assert name in outcome.stderr and len(outcome.findings) == 1


def test_killing_miscast_ends_all_the_trials_processes_and_leaves_no_folder(start, tmp_path):
    job = start("subprocess.Popen(['sleep', '200'], start_new_session=True); print(); time.sleep(200)", *TRIAL)
    job.kill()
    job.communicate(timeout=30)  # any process that lived on would hold the pipes open
    assert soon(lambda: not os.listdir(tmp_path / "temporary"))


def test_the_next_trial_sweeps_up_after_one_that_was_killed_whole_and_keeps_what_was_to_be_kept(start, tmp_path):
    living = start("print(); input(); print(open('best.pt').read())", *TRIAL)
    killed = start("print(); time.sleep(200)", *TRIAL, "--keep-outputs", "kept")
    os.killpg(killed.pid, signal.SIGKILL)
    killed.communicate()
    start("print()", *TRIAL).communicate()
    assert ((tmp_path / "kept/best.pt").read_text(), living.communicate("\n")[0]) == ("half", "half\n")
    assert os.listdir(tmp_path / "temporary") == []


def test_a_trial_sees_what_a_job_beside_it_writes(start, tmp_path):
    job = start("print(); input(); print(open('late').read(), 'late' in os.listdir())", *TRIAL)
    (tmp_path / "late").write_text("news")
    assert job.communicate("\n")[0] == "news True\n"


def test_timeout_stops_a_run_with_its_output_and_findings(scripted, write):
    write("main.py", HEADER + "check('odd', 'warning'); print('buffered'); time.sleep(60)")
    outcome = scripted("run", "--timeout", "3", "main.py")
    assert (outcome.status, outcome.stdout, outcome.report["outcome"]) == (0, "buffered\n", "stopped")
    assert len(outcome.findings) == 1


def test_the_debugger_opens_in_a_trial_and_the_diagnosis_is_shown_once(scripted, write):
    write("main.py", HEADER + "secret = 42\ncheck('bad')")
    outcome = scripted(*TRIAL, "--pdb", "main.py", stdin="up\np secret + 1\nc\n")
    assert ("43" in outcome.stdout, outcome.stderr.count("the value is bad"), outcome.status) == (True, 1, 1)


def test_input_and_ctrl_c_on_a_terminal(scripted, write, tmp_path):
    pexpect = pytest.importorskip("pexpect")
    program = "print(input('name? ') * 2)\ntry: print('ready'); time.sleep(60)\nexcept KeyboardInterrupt: time.sleep(1)"
    write("main.py", HEADER + program)
    terminal = pexpect.spawn(sys.executable, ["-m", "miscast", *TRIAL, "main.py"], cwd=tmp_path, env=environment())
    terminal.expect_exact("name? ")
    terminal.sendline("ab")
    terminal.expect("abab.*ready")
    terminal.sendintr()
    terminal.expect("thrown away")
    assert terminal.wait() == 0
