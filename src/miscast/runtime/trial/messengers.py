"""Programs that have a daemon or another machine act for them. In a trial, one that fails takes the place of each.

They honour no proxy, which is all that holds other programs on a system without the gate.
"""

import os
import posix
import shutil
from contextlib import suppress

NAMES = ("ssh", "scp", "sftp", "docker", "sbatch", "scancel", "qsub", "bsub", "sendmail", "mail", "mailx")
_REFUSAL = b'#!/bin/sh\necho "${0##*/} is not started in a miscast trial without --allow-uploads" >&2\nexit 1\n'


def withheld(words: list[str], environment: dict[str, str], trial_folder: str) -> list[str]:
    """The command to start in place of `words`. What it starts in turn follows `environment`, which is changed."""
    folder, search_path = f"{trial_folder}/withheld", environment.get("PATH", os.defpath)
    installed = [name for name in NAMES if shutil.which(name, path=search_path)]
    if installed:
        environment["PATH"] = folder + os.pathsep + search_path
    for name in installed:
        _stand_in(folder, name)
    if (name := os.path.basename(words[0])) in NAMES and (name in installed or os.path.isfile(words[0])):
        return [_stand_in(folder, name), *words[1:]]
    return words


def _stand_in(folder: str, name: str) -> str:
    path = f"{folder}/{name}"
    if not posix.access(path, os.F_OK):
        with suppress(FileExistsError):
            posix.mkdir(folder)
        draft = f"{path}.{os.urandom(4).hex()}"
        with open(posix.open(draft, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
            file.write(_REFUSAL)
        posix.rename(draft, path)
    return path
