"""The private folder of a run, and the plan in it that every process of the run follows."""

import os
import pickle
import shutil
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec

from miscast.model.settings import Settings
from miscast.runtime.program import Program, UsageError
from miscast.runtime.records.journal import INTACT

VARIABLE = "MISCAST_RUN"
"""Holds the folder's path. `miscast.pth` looks for the same name."""
TRIAL_VARIABLE = "MISCAST_TRIAL"
"""Holds the path of a trial's folder. A `watch` or a `miscast` command inside the trial changes only the other one."""
PREFIX = "miscast-"


def _folders_with_wrapt() -> tuple[str, ...]:
    spec = find_spec("wrapt")
    return tuple(map(os.path.dirname, (spec and spec.submodule_search_locations) or ()))


@dataclass(frozen=True)
class Plan:
    folder: str
    program: Program
    settings: Settings
    start: str  # the directory that the run began in
    overlay: dict[str, bytes] = field(default_factory=dict)  # the source to run instead, by real path
    pytest_pid: int | None = None  # the process of `pytest --miscast`, if that began the run
    debug: bool = False  # open the debugger at an uncaught error
    dependency_path: tuple[str, ...] = field(default_factory=_folders_with_wrapt)

    def save(self) -> None:
        try:
            with open(os.path.join(self.folder, "plan"), "wb") as file, open(os.path.join(self.folder, INTACT), "wb"):
                pickle.dump(self, file)
        except OSError as error:
            remove_folder(self.folder)
            raise no_room(error) from None


def load_plan(folder: str) -> Plan:
    with open(os.path.join(folder, "plan"), "rb") as file:
        plan: Plan = pickle.load(file)
    return plan


def make_folder(inside: str | None = None, kind: str = "") -> str:
    """Only this user can enter it, which is what makes it safe to keep pickles there."""
    import tempfile

    cached = tempfile.tempdir
    try:
        return os.path.realpath(tempfile.mkdtemp(prefix=PREFIX + kind, dir=inside))
    except OSError as error:
        raise no_room(error) from None
    finally:
        tempfile.tempdir = cached  # the program may yet set TMPDIR


def folders_inside(folder: str) -> list[str]:
    try:
        return [os.path.join(folder, name) for name in os.listdir(folder) if name.startswith(PREFIX)]
    except FileNotFoundError:
        return []


def remove_folder(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for parent, folders, _ in os.walk(folder):  # the program may have made a folder read-only
        for path in (os.path.join(parent, name) for name in folders):
            with suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


def no_room(error: OSError) -> UsageError:
    return UsageError(f"cannot write to the temporary directory: {error.strerror}. Set TMPDIR to use another")
