"""What macOS and Windows need, as far as any system can show it."""

import os
from ctypes import c_int32, c_uint32

import pytest

from miscast.runtime.interpreter.exits import as_c_int


@pytest.mark.parametrize("status", [0, 255, 0x7FFFFFFF, 0xC0000005, 0xFFFFFFFF])
def test_a_windows_status_fits_the_integer_that_python_exits_with(status):
    assert as_c_int(status) == c_int32(status).value and c_uint32(as_c_int(status)).value == status


@pytest.mark.parametrize("name", ["Train.PY", "other-name.txt"])
def test_no_report_is_written_over_the_program_under_another_name(bare_miscast, write, tmp_path, name):
    script = write("train.py", "pass")
    os.link(script, tmp_path / "other-name.txt")
    outcome = bare_miscast("run", "--output", name, "train.py")
    assert (outcome.status, script.read_text()) == (2, "pass")
