"""Moves, links and copies between paths that are taken as they are."""

import errno
import os
import posix
import stat
from contextlib import suppress
from io import FileIO
from shutil import copyfileobj

from miscast.runtime.shadow.view import child, failure

_SPARE_BYTES = 256 << 20  # a job that runs beside the trial may need the same disk


def move(source: str, target: str) -> None:
    """The kernel refuses a move to another disk. Landlock before Linux 5.19 refuses any to another folder."""
    try:
        posix.rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        beside = f"{target}.{os.urandom(4).hex()}"
        try:
            _copy_tree(source, beside)
            posix.rename(beside, target)
        except OSError:
            with suppress(OSError):
                _remove_tree(beside)
            raise
        _remove_tree(source)


def link(source: str, target: str) -> None:
    """Refused where a move is."""
    try:
        posix.link(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        copy_file(source, target)


def _copy_tree(source: str, target: str) -> None:
    status = posix.lstat(source)
    if stat.S_ISLNK(status.st_mode):
        posix.symlink(posix.readlink(source), target)
    elif stat.S_ISDIR(status.st_mode):
        posix.mkdir(target)
        for part in posix.listdir(source):
            _copy_tree(child(source, part), child(target, part))
        posix.chmod(target, stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
        set_times(target, status)
    elif stat.S_ISREG(status.st_mode):
        copy_file(source, target)
    else:  # reading a pipe would wait for ever
        raise failure(errno.EXDEV, source)


def _remove_tree(path: str) -> None:
    if not is_plain_folder(path):
        posix.unlink(path)
        return
    for part in posix.listdir(path):
        _remove_tree(child(path, part))
    posix.rmdir(path)


def copy_file(source: str, target: str) -> None:
    """With its mode and times, by which an untouched copy is later told from an output.

    `shutil` would go through the functions that a trial replaces.
    """
    status, disk = posix.stat(source), posix.statvfs(os.path.dirname(target))
    if status.st_size > max(disk.f_bavail * disk.f_frsize - _SPARE_BYTES, _SPARE_BYTES // 16):
        raise failure(errno.ENOSPC, source)
    try:
        with FileIO(source) as original, open(posix.open(target, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as copy:
            copyfileobj(original, copy, 1 << 20)
        posix.chmod(target, stat.S_IMODE(status.st_mode))
        set_times(target, status)
    except BaseException:
        with suppress(OSError):
            posix.unlink(target)
        raise


def set_times(path: str, status: os.stat_result) -> None:
    posix.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def is_plain_folder(path: str) -> bool:
    return stat.S_ISDIR(posix.lstat(path).st_mode)
