"""The snapshots for PyTorch's memory viewer that the processes of a run leave in its folder."""

import os
import pickle
from contextlib import suppress
from io import FileIO  # bound now, because the program may mock `open`
from itertools import zip_longest
from typing import Any

Snapshot = dict[str, Any]
_SUFFIX = ".snapshot"


def save(folder: str, process: str, snapshot: Snapshot) -> None:
    path = os.path.join(folder, process + _SUFFIX)
    with suppress(OSError):  # the command says so if there is none
        with FileIO(path + ".new", "w") as file:
            pickle.dump(snapshot, file)
        os.replace(path + ".new", path)


def merged(folder: str) -> bytes | None:
    """One file's content, with each GPU as the process that used it most saw it."""
    snapshots = []
    for name in sorted(os.listdir(folder)):
        if name.endswith(_SUFFIX):
            with FileIO(os.path.join(folder, name)) as file:
                snapshots.append(pickle.loads(file.readall()))
    if not snapshots:
        return None
    segments, traces = [], []
    for device, rivals in enumerate(zip_longest(*(each["device_traces"] for each in snapshots), fillvalue=[])):
        trace, snapshot = max(zip(rivals, snapshots, strict=True), key=lambda pair: len(pair[0]))
        segments += [segment for segment in snapshot["segments"] if segment["device"] == device]
        traces.append(trace)
    return pickle.dumps(
        {"written_by": "miscast", **snapshots[0], "segments": segments, "device_traces": traces}, protocol=4
    )
