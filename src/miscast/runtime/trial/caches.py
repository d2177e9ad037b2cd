"""The libraries' download caches, named one by one. All else under ~/.cache is somebody's results."""

import os
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec

from miscast.runtime.shadow.view import lies_in


def download_folders(start: str) -> dict[str, str]:
    """Real paths, by a short name. One that holds the project or the home folder is no mere cache."""
    home = os.path.realpath(os.path.expanduser("~"))
    folders = {name: os.path.realpath(os.path.expandvars(os.path.expanduser(path))) for name, path in _configured()}
    return {name: path for name, path in folders.items() if not (lies_in(start, path) or lies_in(home, path))}


def create(folders: list[str]) -> list[str]:
    """The kernel can exempt only what exists. Returns the folders that had to be made, innermost first."""
    made: list[str] = []
    for folder in folders:
        missing = []
        while not os.path.lexists(folder):
            missing.append(folder)
            folder = os.path.dirname(folder)
        with suppress(OSError):
            for each in reversed(missing):
                os.mkdir(each)
                made.insert(0, each)
    return made


def _configured() -> Iterator[tuple[str, str]]:
    setting = os.environ.get
    cache = setting("XDG_CACHE_HOME") or "~/.cache"
    if find_spec("huggingface_hub"):
        home = setting("HF_HOME") or f"{cache}/huggingface"
        yield "hub", setting("HF_HUB_CACHE") or setting("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
        yield "xet", setting("HF_XET_CACHE") or f"{home}/xet"
    if find_spec("torch"):
        yield "torch", f"{setting('TORCH_HOME') or f'{cache}/torch'}/hub"
    if find_spec("keras"):
        for kind in ("datasets", "models"):
            yield f"keras {kind}", f"{setting('KERAS_HOME') or '~/.keras'}/{kind}"
