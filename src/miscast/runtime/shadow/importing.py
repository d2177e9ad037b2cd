"""Lets the program import what it has written. importlib has its own references to `posix` and `_io`."""

import _io
import io
import os
import posix
import sys
from collections.abc import Callable
from copy import copy
from functools import partial
from importlib import _bootstrap_external
from importlib.machinery import ExtensionFileLoader, FileFinder
from types import SimpleNamespace
from typing import Any

from miscast.frameworks.common.patches import Patches
from miscast.runtime.shadow.view import View

_LIBRARY_FOLDERS = ("/site-packages/", "/dist-packages/", os.path.dirname(os.__file__) + "/")


def install(view: Callable[[], View]) -> None:
    """After the functions of `os` and `io` have been replaced."""
    stat, open_code = partial(_call, view, posix.stat, os.stat), partial(_call, view, _io.open_code, io.open_code)
    vars(_bootstrap_external).update(
        _os=SimpleNamespace(**{**vars(os), "stat": stat}),
        _io=SimpleNamespace(**{**vars(_io), "open_code": open_code, "FileIO": io.FileIO}),
    )
    Patches().wrap(ExtensionFileLoader, "create_module", partial(_create_extension, view))
    sys.path_hooks.insert(0, partial(_find_by_real_name, view))


def _call(view: Callable[[], View], real: Callable[[str], Any], redirected: Callable[[str], Any], path: str) -> Any:
    """A framework's import makes thousands of calls, all in a folder that the trial has hardly ever changed."""
    for folder in _LIBRARY_FOLDERS:
        if (index := path.find(folder)) >= 0 and path.startswith("/") and "/../" not in path:
            top = view().locate_folder(path[: index + len(folder)])
            if top.path == top.name:
                return real(path)
            break
    return redirected(path)


def _create_extension(view: Callable[[], View], create: Callable[..., Any], loader: Any, spec: Any) -> Any:
    place = view().locate(spec.origin)
    if place.path != place.name:
        spec = copy(spec)
        spec.origin = place.path
    return create(loader, spec)


def _find_by_real_name(view: Callable[[], View], entry: str) -> FileFinder:
    """`python -m` takes the current folder from the kernel, and modules would get the shadow's paths."""
    name = view().unshadowed(entry)
    if name == entry or not os.path.isdir(name):
        raise ImportError(entry)
    return FileFinder(name, *vars(_bootstrap_external)["_get_supported_file_loaders"]())
