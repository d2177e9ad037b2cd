"""Records the arrays that a program takes out of its framework, and those that it saves with NumPy."""

import sys
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from miscast.frameworks.common import recording
from miscast.frameworks.common.digests import digest_of
from miscast.frameworks.common.patches import Patches

_READERS = frozenset({
    "numpy", "item", "_item", "tolist", "__array__", "__float__", "__int__", "__bool__", "__format__", "__repr__",
    "__str__",
})  # fmt: skip


def watch_saves(patches: Patches) -> None:
    for name in ("save", "savez", "savez_compressed", "savetxt"):
        patches.wrap(np, name, _save)


def fetch(framework: str, original: Callable[[Any], Any], tensor: Any) -> Any:
    """Wraps the framework's way of fetching a tensor's values. Its own fetches, and ours, are no results."""
    array = original(tensor)
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _package_of(frame) == "miscast":
        frame = frame.f_back
    reader = None
    while frame is not None and _package_of(frame) in (framework, "numpy"):
        reader = frame.f_code.co_name if _package_of(frame) == framework else reader
        frame = frame.f_back
    if reader in _READERS and frame is not None and _package_of(frame) != "miscast":
        recording.recorder.offer("value", reader, partial(digest_of, array))
    return array


def _save(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    for value in (*args, *kwargs.values()):
        if isinstance(value, np.ndarray):
            recording.recorder.offer("saved", original.__name__, partial(digest_of, value))
    return original(*args, **kwargs)


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
