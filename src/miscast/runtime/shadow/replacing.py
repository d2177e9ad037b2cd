"""Puts the trial's file functions in place of Python's own, wherever the standard library keeps one."""

import _io
import builtins
import io
import os
import posix
import posixpath
import sys
from contextlib import suppress
from functools import partial, update_wrapper
from types import FunctionType, ModuleType
from typing import Any

from miscast.runtime.shadow.calls import Calls, Function

_ABILITIES = (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids)
_KEPT_IN_CLASSES = ("tempfile", "glob", "pathlib", "pathlib._local")


class _Builtin(partial[Any]):
    """Like a built-in function, it does not become a method in a class, and is pickled by name."""

    def __get__(self, instance: object, owner: object = None) -> "_Builtin":
        return self

    def __reduce__(self) -> Any:
        return vars(self)["__name__"]


def install(calls: Calls) -> None:
    replacements: dict[Function, Function] = {_io.open: _disguised(calls.open, _io.open, "io")}
    for name, function in calls.of_os().items():
        if original := getattr(posix, name, None):
            replacements[original] = _disguised(function, original, "os")
    replacements[_io.FileIO] = _file_io(calls)
    for ability in _ABILITIES:
        ability.update([replacements[original] for original in ability if original in replacements])
    by_identity: dict[int, Any] = {id(original): replacement for original, replacement in replacements.items()}
    for name, module in list(sys.modules.items()):
        # Inside a trial, what the pytest plugin writes is an output too.
        is_included = name.partition(".")[0] in sys.stdlib_module_names or name.startswith("miscast.cli.")
        if is_included and module not in (posix, _io):
            _replace_in(module, by_identity, in_classes=name in _KEPT_IN_CLASSES)
    posixpath.realpath = update_wrapper(_Builtin(_realpath, calls, posixpath.realpath), posixpath.realpath)
    io.open_code = lambda path: builtins.open(path, "rb")  # noqa: SIM115


def _realpath(calls: Calls, original: Function, /, filename: Any, **options: Any) -> Any:
    """`inspect` asks this of every module, and Python's own would locate each part of each path anew."""
    if isinstance(filename, str) and not options.get("strict"):
        with suppress(OSError, ValueError):
            if not (place := calls.shadow.locate(filename)).is_exempt:
                return place.name
    path = original(filename, **options)
    return calls.shadow.unshadowed(path) if isinstance(path, str) else path


def _disguised(function: Function, original: Function, module: str) -> Function:
    replacement = update_wrapper(_Builtin(function), original)
    replacement.__module__ = module
    return replacement


def _replace_in(owner: ModuleType | type, replacements: dict[int, Any], *, in_classes: bool) -> None:
    """A module that is already imported may hold the original, as `tarfile.bltn_open` does."""
    for key, value in list(vars(owner).items()):
        if replacement := replacements.get(id(value.__func__ if type(value) is staticmethod else value)):
            setattr(owner, key, replacement)
        elif in_classes and isinstance(value, type) and isinstance(owner, ModuleType):
            if value.__module__ == owner.__name__:
                _replace_in(value, replacements, in_classes=True)
        elif in_classes and isinstance(value, FunctionType) and value.__defaults__:
            value.__defaults__ = tuple(replacements.get(id(default), default) for default in value.__defaults__)


def _file_io(calls: Calls) -> type:
    class AnyRawFile(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return type.__instancecheck__(_io.FileIO if cls is FileIO else cls, instance)

    class FileIO(_io.FileIO, metaclass=AnyRawFile):  # type: ignore[metaclass]
        def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
            super().__init__(file, mode, closefd, opener or calls.opener)

    return FileIO
