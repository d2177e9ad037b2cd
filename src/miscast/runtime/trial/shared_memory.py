"""Loader workers make and remove files in /dev/shm, so Landlock must allow that. People also keep data there."""

import ctypes
import os

from miscast.runtime.shadow.view import SHARED_MEMORY

_OF_PROCESSES = (".", "sem.", "torch_", "psm_", "nccl-", "cuda.", "__KMP_", "pulse-", "lttng-")
_MAX_MOUNTS = 500
_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 32, 4096, 16384, 1 << 19
_LOCKED_FLAGS = 0b1110  # nosuid, nodev and noexec, which have the same bits in `statvfs`


def protect_data() -> bool:
    """Mount what is there read-only, for this process and its children alone. Returns whether none is left open."""
    try:
        paths = [f"{SHARED_MEMORY}/{name}" for name in os.listdir(SHARED_MEMORY) if not name.startswith(_OF_PROCESSES)]
    except OSError:
        return True
    paths = [path for path in paths if os.access(path, os.W_OK) and not os.path.islink(path)]
    if not paths:
        return True
    libc = ctypes.CDLL(None, use_errno=True)

    def mount(source: str | None, target: str, flags: int) -> bool:
        return not libc.mount(source and os.fsencode(source), os.fsencode(target), None, ctypes.c_ulong(flags), None)

    if len(paths) > _MAX_MOUNTS or not (_own_mounts(libc) and mount(None, "/", _RECURSIVE | _SLAVE)):
        return False
    flags = _REMOUNT | _BIND | _READ_ONLY | (os.statvfs(SHARED_MEMORY).f_flag & _LOCKED_FLAGS)
    held = [(mount(path, path, _BIND) and mount(None, path, flags)) or not os.path.exists(path) for path in paths]
    return all(held)


def _own_mounts(libc: ctypes.CDLL) -> bool:
    if not libc.unshare(_NEW_MOUNTS):
        return True
    user, group = os.getuid(), os.getgid()
    # A user namespace cannot be left, and some systems grant one and then refuse its use. So a fork tries first.
    if (pid := os.fork()) == 0:
        os._exit(not _enter_user_namespace(libc, user, group))
    return os.waitpid(pid, 0)[1] == 0 and _enter_user_namespace(libc, user, group)


def _enter_user_namespace(libc: ctypes.CDLL, user: int, group: int) -> bool:
    if libc.unshare(_NEW_USER | _NEW_MOUNTS):
        return False
    try:
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    except OSError:
        return False
    return True
