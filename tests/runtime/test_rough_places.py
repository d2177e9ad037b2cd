"""Awkward paths, terminals and permissions, and platforms that lack what Linux has."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support.commands import environment, python

FAULTY = "import torch\nmodèle = torch.nn.Linear(2, 2).cuda()\ndonnées = torch.ones(2)  # 温度\nmodèle(données)\n"
SCRIPTED = "from faults import check\ncheck('bad')  # é 温度\n"
FIXES = {"FIXES": repr({"bad": [("'bad'", "'good'")]})}
AWKWARD = ["mes données/l'été (2) & co", *([os.fsdecode(b"caf\xe9")] if sys.platform == "linux" else [])]


@pytest.mark.parametrize("folder", AWKWARD, ids=ascii)
def test_a_project_with_an_awkward_path_is_diagnosed_and_fixed(miscast, write, tmp_path, folder):
    script, name = write(f"{folder}/à faire.py", FAULTY), os.path.join(folder, "à faire.py")
    variables = {"TMPDIR": str(script.parent)}
    for form in ("text", "sarif", "github"):
        outcome = miscast("run", "--format", form, "--output", "out", name, env=variables)
        assert (outcome.status, outcome.findings[0]["location"]["file"]) == (1, os.path.normpath(name))
        assert "faire.py" in (tmp_path / "out").read_text(encoding="utf-8")
    patch = miscast("fix", name, env=variables).stdout
    subprocess.run(["git", "apply"], input=os.fsencode(patch), cwd=tmp_path, check=True)
    assert miscast("run", name).status == 0
    assert os.listdir(script.parent) == [script.name]


@pytest.mark.parametrize(
    "harm", ["os.remove(path)", "open(path, 'w').close()", "open(path, 'wb').write(b'\\xff(\\n' * 9)"]
)
@pytest.mark.parametrize("word", ["run", "fix"])
def test_a_fault_is_reported_when_its_source_is_gone(miscast, write, word, harm):
    write("model.py", "import torch\ndef go():\n    x = torch.ones(2)\n    torch.nn.Linear(2, 2).cuda()(x)\n")
    write("main.py", f"import os, model\npath = model.__file__\n{harm}\nmodel.go()")
    outcome = miscast(word, "main.py")
    assert (outcome.status, outcome.report["internal_errors"]) == (1, [])
    assert [found["rule"] for found in outcome.findings] == ["device-mismatch"]


def test_a_fault_is_reported_when_the_starting_directory_is_gone(miscast, write, tmp_path):
    write("inner/main.py", "import os, shutil; shutil.rmtree(os.getcwd())\n" + FAULTY)
    outcome = miscast("run", "main.py", cwd=tmp_path / "inner")
    assert (outcome.status, [found["rule"] for found in outcome.findings]) == (1, ["device-mismatch"])


@pytest.mark.parametrize(
    "variables",
    [
        {"PYTHONIOENCODING": "cp1252", "FORCE_COLOR": "1"},
        {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
    ],
    ids=["cp1252", "ascii"],
)
def test_a_terminal_that_is_not_utf8(scripted, write, tmp_path, variables):
    script = write("é.py", SCRIPTED)

    def command(*words):
        words = [sys.executable, "-m", "miscast", *words, "é.py"]
        return subprocess.run(words, cwd=tmp_path, env=environment(**FIXES, **variables), capture_output=True)

    shown = command("run")
    assert (shown.returncode, b"\\u6e29" in shown.stderr) == (1, True)
    assert json.loads(command("run", "--format", "json").stderr)["findings"][0]["got"] == "bad"
    assert command("fix", "--write").returncode == 0
    assert script.read_text(encoding="utf-8") == SCRIPTED.replace("bad", "good")


@pytest.mark.skipif(os.name != "posix", reason="uses the modes of POSIX")
def test_a_read_only_project_gets_a_patch_and_no_edit(scripted, write, tmp_path):
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []  # modes do not bind root

    def command(*words):
        words = [*unprivileged, sys.executable, *words]
        return subprocess.run(words, cwd=tmp_path, env=environment(**FIXES), capture_output=True, encoding="utf-8")

    write("main.py", SCRIPTED)
    tmp_path.chmod(0o555)
    if unprivileged and not (shutil.which("setpriv") and "PermissionError" in command("-c", "open('x', 'w')").stderr):
        pytest.skip("root cannot give up its rights here")
    assert "the value is bad" in command("-m", "miscast", "run", "main.py").stderr
    refused = command("-m", "miscast", "fix", "--write", "main.py")
    assert (refused.returncode, "+check('good')" in refused.stdout) == (1, True)
    assert "Nothing was written" in refused.stderr
    assert sorted(os.listdir(tmp_path)) == ["faults.py", "main.py"]


WITHOUT_POSIX = """
import os, signal, sys
for name in ("fork", "register_at_fork", "chown", "getuid", "setsid"):
    delattr(os, name)
for name in ("SIGHUP", "SIGCHLD", "SIGALRM", "pthread_sigmask"):
    delattr(signal, name)
sys.modules.update(fcntl=None, resource=None, pwd=None, termios=None)
from miscast.cli import main
sys.exit(main())
"""


@pytest.mark.skipif(os.name != "posix", reason="there is nothing to take away")
@pytest.mark.parametrize(
    ("words", "status", "text"),
    [(("run",), 1, "the value is bad"), (("run", "--max-batches", "1"), 2, "WSL"), (("fix",), 2, "WSL")],
)
def test_without_the_calls_that_windows_lacks_only_a_trial_is_refused(scripted, write, tmp_path, words, status, text):
    write("main.py", SCRIPTED)
    outcome = python("-c", WITHOUT_POSIX, *words, "main.py", cwd=tmp_path, env=FIXES)
    assert (outcome.status, text in outcome.stderr) == (status, True)
