import json

import numpy as np
import pytest

from miscast import __version__


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "a command is required"),
        (("rnu", "hello.py"), "unknown command 'rnu'"),
        (("run",), "nothing to run"),
        (("run", "-m"), "nothing to run"),
        (("run", "absent.py"), "'absent.py': no such file"),
        (("fix", "absent.py"), "'absent.py': no such file"),
        (("run", "."), "no __main__.py"),
        (("run", "-m", "absent"), "no module named 'absent'"),
        (("run", "-m", "json.absent"), "No module named json.absent"),
        (("run", "--keepgoing", "hello.py"), "unknown option '--keepgoing' (the nearest is '--keep-going')"),
        (("run", "--write", "hello.py"), "unknown option '--write'"),
        (("run", "--virtual", "tpu", "hello.py"), "invalid choice: 'tpu'"),
        (("run", "--gpus", "0", "hello.py"), "above 0"),
        (("run", "--gpus=2", "--virtual=off", "hello.py"), "--virtual off"),
        (("run", "--pdb", "--keep-going", "hello.py"), "--keep-going"),
        (("run", "--report", "absent/report.json", "hello.py"), "its folder does not exist"),
        (("run", "--report", "x" * 300, "hello.py"), "too long"),
        (("run", "--output", ".", "hello.py"), "it is a folder"),
        (("run", "--report", "hello.py", "hello.py"), "it is a Python source file"),
        (("hello.py", "--token", "secret"), "`miscast run hello.py ...`"),
        (("python3", "-m", "lab.train"), "`miscast run -m lab.train`"),
        (("run", "--report", "r", "python", "-u", "hello.py"), "`miscast run --report r hello.py`"),
        (("fix", "--report", "r", "uv", "run", "python", "hello.py"), "`miscast fix --report r hello.py`"),
        (("run", "--report", "r", "-m", "pdb", "hello.py"), "`miscast run --pdb --report r hello.py`"),
        (("--gpus", "2", "run", "hello.py"), "`miscast run --gpus 2 hello.py`"),
        (("run", "hello"), "hello.py`"),
        (("run", "model.pt"), "`miscast inspect model.pt`"),
        (("run", "TOKEN=secret", "python", "hello.py"), "`TOKEN=... miscast run"),
        (("explain", "hello.py"), "`miscast run hello.py`"),
        (("run", "train.sh"), "in place of `python`"),
        (("run", "--keep-outputs", "kept", "hello.py"), "--keep-outputs is for a trial"),
        (("fix", "--keep-outputs", "hello.py", "hello.py"), "is a file"),
    ],
)
def test_one_line_names_the_cause_before_the_program_starts(bare_miscast, write, arguments, cause):
    script = write("hello.py", "print('hello')")
    outcome = bare_miscast(*arguments)
    assert (outcome.status, outcome.stdout) == (2, "")
    [line] = outcome.stderr.splitlines()
    assert cause in line
    assert script.read_text() == "print('hello')"


def test_version(bare_miscast):
    outcome = bare_miscast("--version")
    assert (outcome.status, outcome.stdout) == (0, f"miscast {__version__}\n")


def test_all_after_the_script_is_the_programs(bare_miscast, write):
    write("show.py", "import sys; print(sys.argv[1:])")
    assert bare_miscast("run", "show.py", "--", "--help", "-m").stdout == "['--', '--help', '-m']\n"


def test_output_goes_where_it_was_asked_for_though_the_program_changes_directory(bare_miscast, write, tmp_path):
    write("wander.py", "import os; os.mkdir('away'); os.chdir('away')")
    outcome = bare_miscast("run", "--format", "json", "--output", "out.json", "wander.py")
    assert (outcome.status, outcome.stderr) == (0, "")
    assert json.loads((tmp_path / "out.json").read_text()) == outcome.report


def test_diagnostics_reach_the_terminal_when_their_folder_has_gone(bare_miscast, write, tmp_path):
    write("tidy.py", "import os; os.rmdir('logs')")
    (tmp_path / "logs").mkdir()
    outcome = bare_miscast("run", "--output", "logs/out.txt", "tidy.py")
    assert outcome.status == 2
    assert "cannot write" in outcome.stderr
    assert "no findings" in outcome.stderr


@pytest.mark.parametrize("option", ["--report", "--output"])
@pytest.mark.parametrize(
    ("name", "content", "rest"),
    [
        ("best.pt", b"PK\x03\x04\0\0", ("run", "hello.py")),
        ("config.json", b'{"rate": 1}', ("run", "hello.py")),
        ("pyproject.toml", b'dev = ["miscast"]', ("run", "hello.py")),
        ("input.txt", b"First Citizen:", ("run", "hello.py")),
        ("rows.csv", b"1,2", ("run", "hello.py")),
        ("notes.txt", b"words", ("run", "hello.py", "--corpus=notes.txt")),
        ("a.log", b"epoch 1", ("explain", "b.log")),
    ],
)
def test_a_report_never_takes_the_place_of_an_input(bare_miscast, write, tmp_path, option, name, content, rest):
    write("hello.py", "pass"), write("b.log", "epoch 2"), (tmp_path / name).write_bytes(content)
    outcome = bare_miscast(rest[0], option, name, *rest[1:])
    assert (outcome.status, (tmp_path / name).read_bytes()) == (2, content)


@pytest.mark.parametrize("form", ["text", "json", "sarif", "github"])
def test_an_earlier_report_is_replaced(scripted, write, form):
    write("main.py", "from faults import check; check('bad')")
    assert [scripted("run", "--format", form, "--output", "out.json", "main.py").status for _ in "12"] == [1, 1]


def test_nothing_repeats_the_programs_arguments(scripted, write):
    write("main.py", "import sys; from faults import check; open(sys.argv[2] + '.pt', 'w').close(); check('bad')")
    outcome = scripted("run", "--max-steps", "1", "main.py", "--token", "secret", fixes={"bad": [("'bad'", "'good'")]})
    assert "`miscast fix --max-steps 1 main.py ...`" in outcome.stderr
    assert "secret" not in outcome.stderr + str(outcome.report)


@pytest.mark.parametrize(("text", "is_told"), [("pass", True), ("'--max_steps'", False)])
def test_an_option_after_the_script_gets_the_right_command(bare_miscast, write, text, is_told):
    write("main.py", text)
    outcome = bare_miscast("run", "--report", "r", "main.py", "--max-steps", "2")
    assert ("`miscast run --report r --max-steps N main.py`" in outcome.stderr) == is_told


@pytest.mark.parametrize("words", [("explain", "device-mismatch"), ("explain", "a b"), ("inspect", "a.npy")])
def test_an_earlier_answer_is_replaced(bare_miscast, tmp_path, words):
    np.save(tmp_path / "a.npy", np.ones(1))
    assert [bare_miscast(*words, "--output", "out.txt").status for _ in "12"] == [0, 0]


def test_the_suggested_fix_keeps_one_gpu_that_was_chosen(scripted, write):
    write("main.py", "from faults import check; check('bad')")
    outcome = scripted("run", "--gpus", "1", "main.py", fixes={"bad": [("'bad'", "'good'")]})
    assert "`miscast fix --gpus 1 main.py`" in outcome.stderr
