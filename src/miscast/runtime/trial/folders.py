"""A trial's folder: where it is made, what becomes of its outputs, and who removes it if its owner is killed."""

import fcntl
import os
import stat
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

from miscast.runtime.records.plan import PREFIX, make_folder, remove_folder
from miscast.runtime.shadow import outputs
from miscast.runtime.shadow.view import lies_in
from miscast.runtime.trial.terms import Terms, load_terms

_KIND = "trial-"
_OWNER = "owner"  # a file that the supervisor holds a lock on


@dataclass(frozen=True)
class Changes:
    written: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    kept_in: str | None = None
    complaint: str | None = None  # why the outputs are still in the trial's folder, and not where they should be


def make() -> tuple[str, int]:
    """A new folder, and the descriptor whose lock says that its owner lives."""
    parent = _on_a_disk()
    sweep(parent)
    folder = make_folder(parent, _KIND)
    try:
        lock = os.open(f"{folder}/{_OWNER}.new", os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.rename(f"{folder}/{_OWNER}.new", f"{folder}/{_OWNER}")
    except OSError:
        remove_folder(folder)
        raise
    return folder, lock


def close(terms: Terms) -> Changes:
    """Keep the outputs if that was asked for, and remove the rest."""
    shadow = terms.shadow()
    written, removed = sorted(outputs.written(shadow)), sorted(outputs.removed(shadow))
    kept_in = terms.keep_in if written else None
    try:
        if kept_in:
            outputs.keep(shadow, written, terms.start, kept_in)
    except OSError as error:
        with suppress(OSError):
            os.remove(f"{terms.folder}/{_OWNER}")  # so that no sweep takes it
        complaint = f"cannot keep all the outputs in {kept_in} ({error.strerror}); the rest are in {shadow.root}"
        return Changes(tuple(written), tuple(removed), kept_in, complaint)
    remove_folder(terms.folder)
    return Changes(tuple(written), tuple(removed), kept_in)


def sweep(parent: str) -> None:
    """Close the folders of this user's trials whose supervisors were killed."""
    for folder in trials_in(parent):
        with suppress(Exception):  # it is in use, or is another version's
            _sweep(folder)


def trials_in(parent: str) -> list[str]:
    try:
        return [os.path.join(parent, name) for name in os.listdir(parent) if name.startswith(PREFIX + _KIND)]
    except OSError:
        return []


def new_output_folder(start: str) -> str:
    """A path outside the project, which nothing cleans by itself."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    name = f"{os.path.basename(start)}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    folder = os.path.realpath(os.path.join(state, "miscast", name))
    is_usable = os.access(os.path.expanduser("~"), os.W_OK) or "XDG_STATE_HOME" in os.environ
    if is_usable and (start == "/" or not lies_in(folder, start)):
        return folder
    return os.path.join(_on_a_disk(), f"outputs-of-miscast-{name}")


def _sweep(folder: str) -> None:
    status = os.lstat(folder)
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o077:
        return  # its pickles could be anyone's
    with open(f"{folder}/{_OWNER}", "r+b") as owner:
        fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.exists(f"{folder}/terms") and (terms := load_terms(folder)).keep_in:
            close(terms)
        else:
            remove_folder(folder)


def _on_a_disk() -> str:
    """Checkpoints in a temporary directory that is held in memory would take that from the program."""
    cached = tempfile.tempdir
    try:
        usual = tempfile.gettempdir()
    except FileNotFoundError:
        return "/tmp"  # making the folder there will say what is wrong
    finally:
        tempfile.tempdir = cached
    if not _is_in_memory(usual):
        return usual
    others = ("/var/tmp", os.path.expanduser("~/.cache"))
    return next((other for other in others if os.access(other, os.W_OK) and not _is_in_memory(other)), usual)


def _is_in_memory(folder: str) -> bool:
    if sys.platform != "linux":
        return False
    device = os.stat(folder).st_dev
    with suppress(OSError), open("/proc/self/mountinfo", "rb") as mounts:
        for line in mounts:
            if line.split()[2] == b"%d:%d" % (os.major(device), os.minor(device)):
                return line.partition(b" - ")[2].startswith((b"tmpfs", b"ramfs"))
    return False
