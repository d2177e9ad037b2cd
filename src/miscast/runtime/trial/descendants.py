"""Finds and ends the processes that the program leaves behind."""

import ctypes
import os
import signal
import sys
from contextlib import suppress

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def adopt_orphans() -> None:
    """They then become this process's children, whatever session they have moved to."""
    _set(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _set(_PR_SET_PDEATHSIG, signal.SIGKILL)


def end_all(mark: str) -> None:
    """`mark` is an entry of the environment that only the trial's processes have."""
    if sys.platform != "linux":
        _end_by_environment(mark)
        return
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                living = _children()
                if not [pid for pid in living if _kill(pid)]:
                    return
                os.wait()


def _set(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _children() -> list[int]:
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{name}/stat", "rb") as status:
            if int(status.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except OSError:
        return False
    return True


def _end_by_environment(mark: str) -> None:
    """macOS hands orphans to launchd, but lists each process's environment."""
    import subprocess

    with suppress(OSError):
        listing = subprocess.run(["/bin/ps", "-xEww", "-o", "pid=,command="], capture_output=True, env={}).stdout
        for words in map(bytes.split, listing.splitlines()):
            if os.fsencode(mark) in words and int(words[0]) != os.getpid():
                _kill(int(words[0]))
