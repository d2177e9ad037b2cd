"""A program that does seeded random things to the files under the current folder, and prints all that it sees."""

import errno
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

TOP = os.getcwd()
NAMES = ["a", "b", "c", "link"]


def any_path():
    path = "/".join(random.choices(NAMES, k=random.choice([1, 1, 2, 2, 3])))
    return random.choice([path, os.path.join(TOP, path), f"../{os.path.basename(TOP)}/{path}"])


def write(path, mode):
    with open(path, mode) as file:
        file.write(str(random.randrange(100)))


def in_shell(command):
    plain = [random.choice(NAMES[:3]) for _ in range(2)]
    return subprocess.run(command.format(*plain), shell=True, capture_output=True).returncode == 0


OPERATIONS = {
    **{f"open {mode}": lambda mode=mode: write(any_path(), mode) for mode in ("w", "a", "r+", "x")},
    "read": lambda: Path(any_path()).read_text(),
    "list": lambda: sorted(os.listdir(any_path())),
    "kind": lambda: [test(any_path()) for test in (os.path.isdir, os.path.isfile, os.path.islink, os.path.lexists)],
    "resolve": lambda: os.path.relpath(os.path.realpath(any_path()), TOP),
    "mkdir": lambda: os.mkdir(any_path()),
    "makedirs": lambda: os.makedirs(any_path(), exist_ok=True),
    "remove": lambda: os.remove(any_path()),
    "rmdir": lambda: os.rmdir(any_path()),
    "rmtree": lambda: shutil.rmtree(any_path()),
    "rename": lambda: os.rename(any_path(), any_path()),
    "replace": lambda: os.replace(random.choice(NAMES), random.choice(NAMES)),
    "copy": lambda: bool(shutil.copy2(any_path(), any_path())),
    "truncate": lambda: os.truncate(any_path(), 1),
    "symlink": lambda: os.symlink(random.choice([*NAMES, os.path.join(TOP, "a")]), any_path()),
    "readlink": lambda: os.readlink(any_path()).replace(TOP, ""),
    "touch": lambda: Path(any_path()).touch(),
    "shell rm": lambda: in_shell("rm -rf {0} && mkdir {0}"),
    "shell mv": lambda: in_shell("test -e {1} || test -L {1} || mv {0} {1}"),
}


def everything(folder):
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_symlink():
            yield entry.path, os.readlink(entry).replace(TOP, "")
        elif entry.is_dir():
            yield entry.path, None
            yield from everything(entry.path)
        else:
            yield entry.path, Path(entry).read_text()


if __name__ == "__main__":
    random.seed(sys.argv[1])
    for name in random.choices(list(OPERATIONS), k=60):
        try:
            print(name, OPERATIONS[name]())
        except OSError as error:
            # Which of two faults a rename reports first differs between systems.
            print(name, "fails", errno.errorcode.get(error.errno) if name not in ("rename", "replace") else "")
        print(*everything("."))
