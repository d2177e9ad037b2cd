"""Facts about a run that any of its processes can state, and look up, without reading a journal."""

import os
from contextlib import suppress

IMPORTS_TORCH = "imports-torch"  # left as the import begins
VIRTUAL_GPU = "virtual-gpu"  # PyTorch's tensors for a GPU lie in this machine's memory
GATE = "gate"  # a trial's keeper answers the calls that reach the network
HOST_IS_FULL = "host-is-full"
STOPPED = "stopped"  # by --max-steps


def leave(folder: str, mark: str) -> None:
    with suppress(OSError):
        os.mkdir(os.path.join(folder, mark))


def has(folder: str, mark: str) -> bool:
    return os.path.exists(os.path.join(folder, mark))
