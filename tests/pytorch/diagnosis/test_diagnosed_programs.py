"""Each file in `programs/` names its rule and flags on line 1, and marks the lines `# fails` and `# origin`.

Beside it are what `run` prints and the diff that `fix` proves. `MISCAST_BLESS=1` writes them anew.
"""

import os
import re
import shutil
from pathlib import Path

import pytest
from support.explained import check_explain_agrees

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.py"))
CHANGE_A_WORKING_PROGRAM = (
    "integer-wraparound", "inverted-byte-mask", "rounded-integer", "truncated-fraction", "untrained-parameter",
)  # fmt: skip


def marked(program, word):
    lines = program.read_text().splitlines()
    return [number for number, line in enumerate(lines, 1) if re.search(rf"  # (fails )?{word}\b", line)]


def check_snapshot(path, text):
    if os.environ.get("MISCAST_BLESS"):
        path.write_text(text) if text else path.unlink(missing_ok=True)
    assert text == (path.read_text() if path.exists() else "")


@pytest.fixture(params=PROGRAMS, ids=lambda path: path.stem)
def program(request, tmp_path):
    shutil.copy(request.param, tmp_path / "train.py")
    return request.param


def header(program):
    rule, _, flags = program.read_text().partition("\n")[0].removeprefix("# ").partition(": ")
    return rule, flags.split()


def test_run_finds_the_fault_and_its_origin(program, miscast):
    rule, flags = header(program)
    outcome = miscast("run", *flags, "train.py")
    # PyTorch's own wording changes between releases, and its hook for distributed runs prints a traceback.
    check_snapshot(program.with_suffix(".stderr"), re.sub(r"(?m)^( *= raised as:|\[rank0\]:).*\n", "", outcome.stderr))
    first = outcome.of("error", "warning")[0]
    assert first["rule"] == rule
    check_explain_agrees(first)
    assert [first["location"]["line"]] == marked(program, "fails")
    assert ([first["origin"]["line"]] if first["origin"] else []) == marked(program, "origin")
    assert outcome.status == (first["severity"] == "error")


def test_fix_proves_its_patch_or_makes_none(program, miscast):
    rule, flags = header(program)
    outcome = miscast("fix", "--write", *flags, "train.py")
    if rule in CHANGE_A_WORKING_PROGRAM:
        assert outcome.stdout == ""
        outcome = miscast("fix", "--write", "--unsafe", *flags, "train.py")
    changes = [line for line in outcome.stdout.splitlines(keepends=True) if re.match(r"[-+](?![-+]{2} )", line)]
    check_snapshot(program.with_suffix(".diff"), "".join(changes))
    assert not outcome.report["internal_errors"]
    if changes:
        patched = miscast("run", *flags, "train.py")
        assert (patched.status, patched.of("error", "warning")) == (0, [])
