"""Copies a real file into the shadow. `shutil` would go through the functions that a trial replaces."""

import errno
import os
import posix
import stat
from contextlib import suppress
from io import FileIO
from shutil import copyfileobj

from miscast.runtime.shadow.view import failure

_SPARE_BYTES = 256 << 20  # a job that runs beside the trial may need the same disk


def copy_file(source: str, target: str) -> None:
    """With its mode and times, by which an untouched copy is later told from an output."""
    status, disk = posix.stat(source), posix.statvfs(os.path.dirname(target))
    if status.st_size > max(disk.f_bavail * disk.f_frsize - _SPARE_BYTES, _SPARE_BYTES // 16):
        raise failure(errno.ENOSPC, source)
    try:
        with FileIO(source) as original, open(posix.open(target, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as copy:
            copyfileobj(original, copy, 1 << 20)
        posix.chmod(target, stat.S_IMODE(status.st_mode))
        posix.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
    except BaseException:
        with suppress(OSError):
            posix.unlink(target)
        raise
