"""Progress on a terminal."""

import os
import re
import subprocess
import sys
import termios
from contextlib import suppress

import pytest
from support.commands import environment

from miscast.cli.status_line import describe
from miscast.model.memory import GpuMemory
from miscast.model.progress import Progress
from miscast.model.settings import Settings
from miscast.runtime.records.events import Entry

OURS = re.compile(r"\x1b7.*?\x1b8|\x1bD\x1b\[A", re.S)


@pytest.mark.parametrize(
    ("events", "text"),
    [
        ([], "starting"),
        ([Progress()], "before training"),
        ([Progress("update", 1), Progress()], "step 1 of 3, optimizer"),
        (
            [Progress("backward", 1), GpuMemory("cuda:0", 2**33, 2**30, 2**31)],
            "step 2 of 3, backward pass, peak 1.0 GiB of 8.0 GiB",
        ),
        ([Progress("forward", 3)], "after step 3"),
    ],
)
def test_the_line_tells_the_phase_the_step_and_the_memory(events, text):
    assert describe([Entry(event, 0, 0) for event in events], Settings(max_steps=3), 7) == f"miscast: {text} (7 s)"


def test_the_line_leaves_the_programs_output_whole_and_the_terminal_as_it_was(write, tmp_path):
    write("a.py", "import time\nprint('half a ', end='', flush=True)\ntime.sleep(2)\nprint('line')")
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    command, env = [sys.executable, "-m", "miscast", "check", "a.py"], environment(TERM="xterm", NO_COLOR="1")
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=theirs, stderr=theirs):
        os.close(theirs)
        shown = ""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk.decode()
    os.close(ours)
    assert "\x1b[1;23r\x1b[24;1H" in shown and "miscast: starting" in shown
    assert OURS.findall(shown)[-1] == "\x1b7\x1b[r\x1b[24;1H\x1b[2K\x1b8"
    assert OURS.sub("", shown).startswith("half a line\r\nmiscast: no findings")
