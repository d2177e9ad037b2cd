"""Linux's Landlock, by which a thread gives up rights for itself and all that it starts. It needs no privilege."""

import ctypes
import os
import posix
import stat
import struct
from collections.abc import Iterable
from contextlib import suppress

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_PR_SET_NO_NEW_PRIVS = 38
_WRITE_FILE, _REMOVE_FILE, _MAKE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 5, 1 << 8, 1 << 13, 1 << 14
_CHANGE_FOLDERS = 0b1_1111_1111_0000  # remove a folder or a file; make any kind of entry
TRUNCATION_VERSION = 3

_libc = ctypes.CDLL(None, use_errno=True)


def version() -> int:
    """0 if the kernel, or the container, has no Landlock."""
    try:
        return _call(_CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def allow_writes_only_in(folders: Iterable[str], existing: Iterable[str], shared_memory: str) -> None:
    """In `existing`, what is there can be written, and nothing can be made or removed."""
    known = version()
    write = _WRITE_FILE | (_TRUNCATE if known >= TRUNCATION_VERSION else 0)
    everything = write | _CHANGE_FOLDERS | (_REFER if known >= 2 else 0)
    rules = {**dict.fromkeys(existing, write), shared_memory: write | _MAKE_FILE | _REMOVE_FILE}
    _restrict(struct.pack("Q", everything), {**rules, **dict.fromkeys(folders, everything)})


def _restrict(handled: bytes, rules: dict[str, int]) -> None:
    ruleset = _call(_CREATE_RULESET, handled, len(handled), 0)
    try:
        for path, rights in rules.items():
            with suppress(OSError):  # it is absent, or is a pipe: then there is nothing to allow
                _allow(ruleset, path, rights)
        if _libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))):
            raise OSError(ctypes.get_errno(), "prctl")
        _call(_RESTRICT_SELF, ruleset, 0)
    finally:
        posix.close(ruleset)


def _allow(ruleset: int, path: str, rights: int) -> None:
    descriptor = posix.open(path, getattr(os, "O_PATH", 0))
    try:
        if not stat.S_ISDIR(posix.fstat(descriptor).st_mode):
            rights &= _WRITE_FILE | _TRUNCATE
        _call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
    finally:
        posix.close(descriptor)


def _call(*arguments: int | bytes | None) -> int:
    result: int = _libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
