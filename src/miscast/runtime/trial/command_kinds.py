"""What kind of program a trial is about to start."""

import os
import re
import shutil
import sys
from contextlib import suppress

_ADDRESS = re.compile(r"(?<!file)://")
_NETWORK_COMMANDS = re.compile(r"(aws|az|azcopy|curl|gcloud|gsutil|rclone|scp|ssh|wget|git (clone|fetch|pull|push)) ")


def needs_network(words: list[str]) -> bool:
    line = " ".join([os.path.basename(words[0]), *words[1:], ""])
    return bool(_NETWORK_COMMANDS.match(line) or (words[0] != "echo" and _ADDRESS.search(line)))


def is_our_python(words: list[str], folder: str, search_path: str | None) -> bool:
    """Whether it will read `miscast.pth`: this interpreter, or a script for it, such as `torchrun`."""
    path = os.path.join(folder, words[0]) if "/" in words[0] else shutil.which(words[0], path=search_path)
    if not (path and os.path.isfile(path)):
        return False
    here = os.path.dirname(sys.executable)
    if os.path.samefile(path, sys.executable) and os.path.samefile(os.path.dirname(path), here):
        return "-S" not in words[1:3]
    with suppress(OSError), open(path, "rb") as file:
        head = os.fsdecode(file.read(300))
        # pip writes the interpreter on the second line when its path is too long for the first.
        if named := re.match(r"#!(?:/bin/sh\n'''exec' \"?|\S*/env +| *)([^\s\"]*python[\d.]*)\b", head):
            return is_our_python([named[1]], folder, search_path)
    return False
