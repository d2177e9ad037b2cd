import json
import os
import shutil
import sysconfig
import venv
from pathlib import Path

import pytest
import wrapt
from support.commands import TESTS

import miscast

WORK = """
    from faults import check

    def work(value='bad'):
        check(value)

    if __name__ == '__main__':
        work()
"""


@pytest.fixture
def run(scripted, write):
    def run(text, *options):
        write("work.py", WORK)
        header = "import multiprocessing, os, subprocess, sys\nfrom work import check, work\n"
        write("main.py", header + "if __name__ == '__main__':\n" + "".join(f"    {line}\n" for line in text))
        return scripted("run", *options, "main.py")

    return run


def summary(outcome):
    return [(found["location"]["file"], found["location"]["line"], found["count"]) for found in outcome.findings]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_an_error_that_ends_a_process(run, method):
    outcome = run([f"multiprocessing.get_context({method!r}).Process(target=work).start()"])
    assert (outcome.status, summary(outcome)) == (1, [("work.py", 4, 1)])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_an_error_that_a_pool_passes_on(run, method):
    outcome = run([f"with multiprocessing.get_context({method!r}).Pool(1) as pool: pool.apply(work)"])
    assert summary(outcome) == [("work.py", 4, 1)]
    assert "Traceback" not in outcome.stderr


def test_an_error_that_the_parent_catches_is_no_finding(run):
    outcome = run(["try: multiprocessing.Pool(1).apply(work)", "except RuntimeError: pass"])
    assert (outcome.status, outcome.findings) == (0, [])


def test_a_grandchild_in_another_directory_has_the_same_settings(run):
    middle = "import subprocess, sys; print(subprocess.call([sys.executable, '../work.py']))"
    outcome = run(["os.mkdir('sub')", f"subprocess.run([sys.executable, '-c', {middle!r}], cwd='sub')"], "--keep-going")
    assert (outcome.stdout, summary(outcome)) == ("0\n", [("work.py", 4, 1)])


def test_a_child_whose_packages_come_from_a_later_pth_file(run, tmp_path):
    venv.create(tmp_path / "layered")
    paths = sysconfig.get_paths("venv", {"base": tmp_path / "layered"})
    Path(paths["purelib"], "a.pth").write_text(str(Path(miscast.__file__).parent.parent))
    shutil.copy(TESTS.parent / "src" / "miscast.pth", paths["purelib"])
    Path(paths["purelib"], "z.pth").write_text(sysconfig.get_path("purelib"))
    child = [os.path.join(paths["scripts"], "python"), "-c", "import work, wrapt; print(wrapt.__file__); work.work()"]
    outcome = run([f"subprocess.run({child!r})"])
    assert (outcome.stdout.strip(), summary(outcome)) == (wrapt.__file__, [("work.py", 4, 1)]), outcome.stderr


def test_a_child_with_its_own_exception_hook(run):
    child = "import sys, work; sys.excepthook = print; work.work()"
    assert summary(run([f"subprocess.run([sys.executable, '-c', {child!r}])"])) == [("work.py", 4, 1)]


def test_a_fork_does_not_repeat_its_parents_findings(run):
    lines = [
        "check('odd', 'warning')",
        "if not os.fork():",
        "    for _ in 'abc': work()",
        "    os._exit(0)",
        "os.wait()",
    ]
    assert summary(run(lines, "--keep-going")) == [("main.py", 4, 1), ("work.py", 4, 3)]


def test_the_same_fault_on_every_rank_is_one_finding(run):
    outcome = run(["for rank in '10': subprocess.run([sys.executable, 'work.py'], env={**os.environ, 'RANK': rank})"])
    assert [finding["ranks"] for finding in outcome.findings] == [[0, 1]]
    assert "on ranks 0, 1" in outcome.stderr


@pytest.mark.parametrize("command", ["run", "fix"])
def test_a_notice_is_given_once(bare_miscast, write, command):
    write(
        "main.py",
        "import os\nfrom miscast.runtime.session import process\nchild = os.fork()\n"
        "process.current.notice('untested release')\nchild and os.wait()",
    )
    assert bare_miscast(command, "main.py").stderr.count("untested release") == 1


def test_a_nested_run_keeps_its_findings(run, tmp_path):
    outcome = run(["subprocess.run([sys.executable, *'-m miscast run --report inner.json work.py'.split()])"])
    assert outcome.findings == []
    assert [finding["count"] for finding in json.loads((tmp_path / "inner.json").read_text())["findings"]] == [1]
