"""Which faults become findings, and how a run ends."""

import signal
from textwrap import dedent

import pytest


@pytest.fixture
def run(scripted, write):
    def run(text, *options, **more):
        write("main.py", "from faults import check\n" + dedent(text).lstrip("\n"))
        return scripted("run", *options, "main.py", **more)

    return run


def summary(outcome):
    return [(finding["got"], finding["location"]["line"], finding["count"]) for finding in outcome.findings]


def test_an_uncaught_error_is_a_finding_in_place_of_a_traceback(run):
    outcome = run("check('bad')")
    assert (outcome.status, summary(outcome)) == (1, [("bad", 2, 1)])
    assert "Traceback" not in outcome.stderr
    assert [frame["file"] for frame in outcome.findings[0]["stack"]] == ["main.py"]


def test_a_caught_error_is_the_programs_business(run):
    outcome = run("try: check('bad')\nexcept RuntimeError: raise SystemExit(5)")
    assert (outcome.status, outcome.findings) == (5, [])


def test_the_latest_error_with_the_same_words_is_the_one(run):
    assert summary(run("try: check('bad')\nexcept RuntimeError: pass\ncheck('bad')")) == [("bad", 4, 1)]


def test_a_wrapped_error_is_found_and_the_wrapper_is_printed(run):
    outcome = run("try: check('bad')\nexcept RuntimeError as error: raise OSError('step 3') from error")
    assert summary(outcome) == [("bad", 2, 1)]
    assert "OSError: step 3" in outcome.stderr


def test_every_member_of_a_group_is_found(run):
    outcome = run("""
        errors = []
        for value in ('one', 'two'):
            try: check(value)
            except RuntimeError as error: errors.append(error)
        raise ExceptionGroup('both', errors)
    """)
    assert summary(outcome) == [("one", 4, 1), ("two", 4, 1)]


def test_threads_and_exit_handlers_are_waited_for(run):
    outcome = run("""
        import atexit, threading
        threading.Timer(0.05, lambda: check('late')).start()
        atexit.register(lambda: check('last', 'warning'))
    """)
    assert (outcome.status, summary(outcome)) == (1, [("late", 3, 1), ("last", 4, 1)])


def test_keep_going_counts_repeats_and_says_why_it_stops(run):
    outcome = run("for _ in range(3): check('bad')\ncheck('lossy')\nprint('end')", "--keep-going")
    assert (outcome.status, outcome.stdout, summary(outcome)) == (1, "", [("bad", 2, 3), ("lossy", 3, 1)])
    assert [finding["repaired"] for finding in outcome.findings] == [True, False]
    assert "it would lose information" in outcome.stderr
    assert "it would lose information" not in run("check('lossy')").stderr


@pytest.mark.parametrize(("options", "status"), [((), 0), (("--strict",), 1)])
def test_a_warning_fails_only_a_strict_run(run, options, status):
    assert run("check('odd', 'warning')", *options).status == status


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os._exit(6)", 6),
        ("signal.raise_signal(signal.SIGINT)", -signal.SIGINT),
        ("signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM),
    ],
)
def test_findings_survive_a_sudden_end_and_nothing_is_left(run, tmp_path, ending, status):
    outcome = run(f"import os, signal\ncheck('odd', 'warning')\nprint(os.environ['MISCAST_RUN'], flush=True)\n{ending}")
    assert (outcome.status, summary(outcome)) == (status, [("odd", 3, 1)])
    assert not (tmp_path / outcome.stdout.strip()).exists()


def test_the_debugger_opens_in_the_users_frame_after_the_diagnosis(run):
    outcome = run("def step(local):\n    check('bad')\nstep(41)", "--pdb", stdin="p local + 1\nc\n")
    assert "(Pdb) 42" in outcome.stdout
    assert (outcome.status, summary(outcome)) == (1, [("bad", 3, 1)])


def test_a_slip_in_our_code_is_ours(run):
    outcome = run("from miscast.source.positions import span_of\nspan_of(None)")
    assert outcome.status == 3
    assert "positions.py" in outcome.report["internal_errors"][0]["traceback"]


def test_a_failing_rule_does_not_hide_the_programs_error(run):
    outcome = run("""
        from miscast import rules
        from miscast.runtime.session import process
        rules.judge = lambda evidence: 1 / 0
        error = ValueError('theirs')
        process.current.judge(object(), error)
        raise error
    """)
    assert outcome.status == 3
    assert "ValueError: theirs" in outcome.stderr
    assert outcome.report["internal_errors"][0]["message"].startswith("ZeroDivisionError")


def test_an_error_that_passes_through_our_hooks_prints_as_under_python(miscast, write):
    write("main.py", "import torch\ntorch.nn.functional.dropout(torch.ones(2).cuda(), p=2)")
    outcome = miscast("run", "main.py")
    frames = [line.rpartition(" in ")[2] for line in outcome.stderr.splitlines() if line.startswith("  File")]
    assert (outcome.status, frames, outcome.report["internal_errors"]) == (1, ["<module>", "dropout"], [])


@pytest.mark.parametrize(
    "printing",
    [
        "traceback.print_exc()",
        "traceback.print_tb(error.__traceback__)",
        "logging.exception('failed')",
        "outer = OSError(); outer.__cause__ = error; traceback.print_exception(outer)",
    ],
)
@pytest.mark.parametrize("options", [(), ("--timeout", "99")], ids=["plain", "trial"])
def test_a_traceback_that_the_program_prints_has_none_of_our_frames(miscast, write, printing, options):
    calls = ["torch.nn.functional.dropout(torch.ones(2).cuda(), p=2)", "open('absent/file', 'w')"]
    steps = "".join(f"\ntry: {call}\nexcept Exception as error: {printing}" for call in calls)
    write("main.py", "import logging, torch, traceback" + steps)
    outcome = miscast("run", *options, "main.py")
    frames = [line.rpartition(" in ")[2] for line in outcome.stderr.splitlines() if line.startswith("  File")]
    assert (outcome.status, frames) == (0, ["<module>", "dropout", "<module>"])
