"""However a run ends, its findings are reported, and no process, temporary file or half-written file is left."""

import os
import signal
import time
from textwrap import dedent

import pytest
from support.commands import python

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses fork, signals and resource limits")

HEADER = "import multiprocessing, os, resource, signal, sys, time; from faults import check\n"
HEADER += "def fill_disk(room=0): resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))\n"
TO_GOOD = {"bad": [("'bad'", "'good'")]}


@pytest.fixture
def command(scripted, bare_miscast, write, tmp_path):
    """Runs main.py, and checks that nothing of miscast's is left in the project or the temporary directory."""
    temporary = tmp_path / "temporary"
    temporary.mkdir()

    def command(text, *words, fixes=TO_GOOD, **more):
        write("main.py", HEADER + dedent(text).lstrip("\n"))
        variables = {"FIXES": repr(fixes), "TMPDIR": str(temporary)}
        outcome = bare_miscast(*words, "main.py", env=variables, timeout=30, **more)
        assert list(tmp_path.rglob("*miscast-*")) == []
        return outcome

    return command


def values(outcome):
    return [finding["got"] for finding in outcome.findings]


def has_ended(pid):
    import psutil

    try:
        for _ in range(500):
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
            time.sleep(0.01)
    except psutil.NoSuchProcess:
        return True
    return False


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_before_any_finding_still_gives_a_report(command, name):
    outcome = command(f"signal.raise_signal(signal.{name})", "run")
    assert (outcome.status, outcome.findings) == (-getattr(signal, name), [])


@pytest.mark.parametrize("worker", ["threading.Thread", "multiprocessing.get_context('fork').Process"])
def test_sigterm_reports_what_only_a_worker_found(command, worker):
    program = f"""
        import threading
        worker = {worker}(target=lambda: check('bad')); worker.start(); worker.join()
        signal.raise_signal(signal.SIGTERM)
    """
    outcome = command(program, "run", "--keep-going")
    assert (outcome.status, values(outcome)) == (-signal.SIGTERM, ["bad"])
    assert "cut short by SIGTERM" in outcome.stderr


def test_the_program_sees_no_handler_and_may_ask_for_the_default_again(command):
    program = """
        check('odd', 'warning')
        def clean_up(number, frame):
            print('saved', flush=True)
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        print(signal.getsignal(signal.SIGTERM).name, signal.signal(signal.SIGTERM, clean_up).name)
        signal.raise_signal(signal.SIGTERM)
        print('still here')
    """
    outcome = command(program, "run")
    assert (outcome.status, outcome.stdout, values(outcome)) == (-signal.SIGTERM, "SIG_DFL SIG_DFL\nsaved\n", ["odd"])


def test_a_handler_of_the_programs_may_carry_on(command):
    outcome = command("signal.signal(signal.SIGTERM, lambda *_: 0); signal.raise_signal(15); print('on')", "run")
    assert (outcome.status, outcome.stdout) == (0, "on\n")


def test_a_fork_that_is_terminated_at_once_dies(command):
    program = """
        for _ in range(30):
            if (pid := os.fork()) == 0:
                time.sleep(20); os._exit(0)
            os.kill(pid, signal.SIGTERM)
            assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGTERM
    """
    assert command(program, "run").status == 0


def test_sigterm_in_the_middle_of_a_write_to_stderr(write, scripted, tmp_path):
    program = """
        check('odd', 'warning')
        reader, writer = os.pipe()
        terminal = os.dup(2)
        def interrupt():
            os.read(reader, 1)
            os.dup2(terminal, 2)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
        import threading; threading.Thread(target=interrupt).start()
        os.dup2(writer, 2)
        sys.stderr.write('.' * 200_000); sys.stderr.flush()
    """
    write("main.py", HEADER + dedent(program))
    outcome = python("-m", "miscast", "run", "main.py", cwd=tmp_path)
    assert outcome.status == -signal.SIGTERM
    assert "the value is odd" in outcome.stderr


def test_sigterm_stops_daemon_workers(write, scripted, tmp_path):
    pytest.importorskip("psutil")
    program = """
        def work(): os.close(1); os.close(2); time.sleep(20)
        worker = multiprocessing.get_context('fork').Process(target=work, daemon=True)
        worker.start(); print(worker.pid); signal.raise_signal(signal.SIGTERM)
    """
    write("main.py", HEADER + dedent(program))
    assert has_ended(int(python("-m", "miscast", "run", "main.py", cwd=tmp_path).stdout))


@pytest.mark.parametrize("ending", ["os._exit(3)", "signal.raise_signal(signal.SIGKILL)", "signal.raise_signal(15)"])
@pytest.mark.parametrize("words", [("run", "--keep-going"), ("fix",)], ids=["run", "fix"])
def test_a_child_that_ends_suddenly_loses_no_finding(command, words, ending):
    program = f"""
        if os.fork() == 0:
            for _ in range(3): check('bad')
            {ending}
        os.wait(); check('odd', 'warning')
    """
    outcome = command(program, *words)
    assert [(found["got"], found["count"]) for found in outcome.findings] == [("bad", 3), ("odd", 1)]


def test_a_killed_loader_worker_loses_no_finding(miscast, write):
    program = """
        import signal, torch
        def collate(items):
            torch.nn.Linear(2, 2)(torch.ones(2, dtype=torch.float64))
            signal.raise_signal(signal.SIGKILL)
        list(torch.utils.data.DataLoader([1], num_workers=1, collate_fn=collate, multiprocessing_context="fork"))
    """
    write("main.py", program)
    outcome = miscast("run", "--keep-going", "main.py")
    assert (outcome.status, [found["rule"] for found in outcome.findings]) == (1, ["dtype-mismatch"])
    assert "DataLoader worker" in outcome.stderr
    assert outcome.report["internal_errors"] == []


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupted_fix_reports_and_leaves_no_process_and_no_edit(command, tmp_path, name):
    pytest.importorskip("psutil")
    program = f"""
        check(value := 'bad')
        if value == 'good':
            if (worker := os.fork()) == 0: time.sleep(20); os._exit(0)
            import psutil; open('pids', 'w').write(f'{{os.getpid()}} {{worker}}')
            psutil.Process().parent().parent().send_signal(signal.{name}); time.sleep(20)
    """
    outcome = command(program, "fix", "--write", "--keep-outputs", "kept")
    assert (outcome.status, outcome.stdout, values(outcome)) == (-getattr(signal, name), "", ["bad"])
    assert all(has_ended(int(pid)) for pid in (tmp_path / "kept/run-2/pids").read_text().split())
    assert "'bad'" in (tmp_path / "main.py").read_text()


def test_the_debugger_shows_the_diagnosis_once(command):
    outcome = command("check('odd', 'warning')\ncheck('bad')", "run", "--pdb", stdin="c\n")
    assert (outcome.stderr.count("the value is bad"), outcome.stderr.count("the value is odd")) == (1, 1)
    assert "1 error, 1 warning" in outcome.stderr


def test_a_candidate_that_hangs_is_dropped(command):
    fixes = {"bad": [("'bad'", "time.sleep(20) or 'good'"), ("'bad'", "'good'")]}
    outcome = command("check('bad')", "fix", "--write", "--timeout", "2", fixes=fixes)
    assert (outcome.status, "sleep" in outcome.stdout) == (0, False)
    assert "did not finish within 2 s" in outcome.stderr


def test_a_program_that_outlasts_the_timeout_gets_findings_and_no_patch(command):
    outcome = command("signal.signal(15, lambda *_: sys.exit()); check('bad'); time.sleep(20)", "fix", "--timeout", "2")
    assert (outcome.status, outcome.stdout, values(outcome)) == (1, "", ["bad"])
    assert "did not finish within 2 s" in outcome.stderr


def test_without_a_timeout_a_hang_is_measured_against_a_finished_run(write, scripted, tmp_path):
    write("main.py", HEADER + "check('bad')")
    starter = "from miscast import cli; from miscast.fix import trials; trials.SLACK_SECONDS = 1; trials.SLOWDOWN = 1"
    fixes = repr({"bad": [("'bad'", "time.sleep(20) or 'good'")]})
    outcome = python("-c", f"{starter}; exit(cli.main())", "fix", "main.py", cwd=tmp_path, env={"FIXES": fixes})
    assert (outcome.status, outcome.stdout) == (1, "")
    assert "did not finish within" in outcome.stderr


@pytest.fixture
def on_full_disk(scripted, write, tmp_path):
    """With pipes for its streams, since a limit on the size of files would cut those short too."""

    def run(text, *words, before="pass"):
        write("main.py", HEADER + dedent(text).lstrip("\n"))
        starter = f"from miscast.cli import main; {HEADER.splitlines()[0].partition(';')[0]}; {before}; exit(main())"
        variables = {"FIXES": repr(TO_GOOD), "TMPDIR": str(tmp_path)}
        outcome = python("-c", starter, *words, "main.py", cwd=tmp_path, env=variables)
        assert list(tmp_path.rglob("*miscast-*")) == []
        assert "internal error" not in outcome.stderr
        return outcome

    return run


def limit(size):
    return f"resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, resource.RLIM_INFINITY))"


@pytest.mark.parametrize(("word", "room"), [("run", 0), ("run", 20), ("fix", 20)])
def test_a_disk_that_is_full_from_the_start_is_named(on_full_disk, word, room):
    outcome = on_full_disk("print('ran')", word, before=limit(room))
    assert (outcome.status, outcome.stdout) == (2, "")
    assert "cannot write to the temporary directory" in outcome.stderr


def test_a_report_that_does_not_fit_goes_to_the_terminal(on_full_disk, tmp_path):
    outcome = on_full_disk("check('odd', 'warning'); fill_disk(99)", "run", "--format", "json", "--output", "out.json")
    assert (outcome.status, (tmp_path / "out.json").read_text()) == (2, "")
    assert "the value is odd" in outcome.stderr


CHILD_ON_FULL_DISK = """
    if os.fork() == 0:
        check('odd', 'warning'); fill_disk({room}); check('bad'); os._exit(0)
    os.wait()
"""


@pytest.mark.parametrize(
    "room", ["0", "max(f.stat().st_size for f in os.scandir(os.environ['MISCAST_RUN']) if '.ev' in f.name) + 99"]
)
def test_a_child_that_cannot_record_a_finding_prints_it_and_the_run_fails(on_full_disk, room):
    outcome = on_full_disk(CHILD_ON_FULL_DISK.format(room=room), "run", "--keep-going")
    assert outcome.status == 2
    for text in ("the value is odd", "main.py:4: the value is bad", "findings may be missing"):
        assert text in outcome.stderr


def test_a_trial_that_cannot_record_proves_nothing(on_full_disk):
    outcome = on_full_disk(CHILD_ON_FULL_DISK.format(room=0), "fix", "--write")
    assert (outcome.status, outcome.stdout) == (2, "")
    assert "the value is odd" in outcome.stderr


def test_a_checkpoint_is_intact_on_a_full_disk(on_full_disk, write):
    checkpoint = write("best.pt", "trained" * 100)
    on_full_disk("open('best.pt', 'w').close(); fill_disk()", "run", "--max-batches", "1")
    assert checkpoint.read_text() == "trained" * 100


def test_a_source_file_that_does_not_fit_is_left_whole(on_full_disk, tmp_path):
    program = "check('bad')\n" + "# padding\n" * 2000
    full = f"from miscast.fix import writing as w; real = w.write; w.write = lambda p: ({limit(999)}, real(p))"
    outcome = on_full_disk(program, "fix", "--write", before=full)
    assert (outcome.status, (tmp_path / "main.py").read_text()) == (1, HEADER + program)
    assert "Nothing was written" in outcome.stderr


def test_a_patch_that_cannot_be_printed_is_no_internal_error(on_full_disk):
    outcome = on_full_disk("check('bad')", "fix", before="r, w = os.pipe(); os.close(r); os.dup2(w, 1)")
    assert outcome.status == 1
    assert "cannot print the patch" in outcome.stderr
