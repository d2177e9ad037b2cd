"""Linux's seccomp filters, and the notifications by which another process decides a call. They need no privilege."""

import ctypes
import errno
import fcntl
import os
import re
import select
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

_OLDEST_LINUX = (5, 5)  # which can let a call go on
HANDS_OVER = (5, 14)  # which can make a descriptor the result of a call
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}  # the column below, and the kernel's name
# fmt: off
_NUMBERS = {
    "seccomp": (317, 277), "io_uring_setup": (425, 425), "nanosleep": (35, 101), "clock_nanosleep": (230, 115),
    "connect": (42, 203), "sendto": (44, 206), "bind": (49, 200), "listen": (50, 201),
    "accept": (43, 202), "accept4": (288, 242), "sendmsg": (46, 211), "sendmmsg": (307, 269),
    "open": (2, None), "openat": (257, 56), "truncate": (76, 45),
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54),
    "utime": (132, None), "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7), "setxattrat": (463, 463),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16), "removexattrat": (466, 466),
}
# fmt: on
_PR_SET_NO_NEW_PRIVS, _SET_FILTER = 38, 1
_SPECULATE, _NEW_LISTENER, _WAIT_KILLABLE = 4, 8, 32  # without the first, older kernels slow the process down
_LOAD, _IF_EQUAL, _IF_ANY, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_IS_VALID = 0x80082102  # as Linux 5.0 numbered it, which later ones still take
_CONTINUE, _AS_THE_RESULT, _SAME_CPU = 1, 2, 1
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")


class Test(NamedTuple):
    """Whether the lower half of an argument has any of these bits."""

    argument: int
    bits: int
    is_wanted: bool = True


class Call(NamedTuple):
    key: int
    thread: int
    name: str
    arguments: tuple[int, ...]


def install(held: dict[str, tuple[Test, ...]], absent: Iterable[str]) -> int:
    """For this thread and all that it starts. Returns the descriptor of a `Listener`.

    A call in `held` waits for an answer if it passes all its tests. One in `absent` fails as on a kernel without it.
    """
    machine = os.uname().machine
    if machine not in _ARCHITECTURES or linux_version() < _OLDEST_LINUX or struct.calcsize("P") != 8:
        raise OSError(errno.ENOSYS, "seccomp")
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCHITECTURES[machine][1]), (_RETURN, 0, 0, _ALLOW)]
    steps.append((_LOAD, 0, 0, 0))
    for name, tests in held.items():
        steps += _steps(name, tests, _NOTIFY)
    for name in absent:
        steps += _steps(name, (), _FAIL | errno.ENOSYS)
    steps.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    for recent in (_WAIT_KILLABLE, 0):  # from Linux 5.19, a signal does not fail a call that is being answered
        words = (number_of("seccomp") or 0, _SET_FILTER, _SPECULATE | _NEW_LISTENER | recent)
        if (descriptor := libc.syscall(*map(ctypes.c_long, words), program)) >= 0:
            return int(descriptor)
    raise OSError(ctypes.get_errno(), "seccomp")


@cache
def linux_version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def number_of(name: str) -> int | None:
    return _NUMBERS[name][_ARCHITECTURES[os.uname().machine][0]]


def _steps(name: str, tests: tuple[Test, ...], action: int) -> list[tuple[int, int, int, int]]:
    if (number := number_of(name)) is None:
        return []
    body = [(_RETURN, 0, 0, action), (_RETURN, 0, 0, _ALLOW)]
    for test in tests:
        to_last = len(body) - 1
        jumps = (0, to_last) if test.is_wanted else (to_last, 0)
        body[:0] = [(_LOAD, 0, 0, 16 + 8 * test.argument), (_IF_ANY, *jumps, test.bits)]
    return [(_IF_EQUAL, 0, len(body), number), *body]


class Listener:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._names = {number_of(name): name for name in _NUMBERS}
        with suppress(OSError):  # Linux 6.6
            fcntl.ioctl(descriptor, _SET_FLAGS, _SAME_CPU)

    def calls(self) -> Iterator[Call]:
        """Until no process has the filter any more."""
        waiting = select.poll()
        waiting.register(self._descriptor, select.POLLIN)
        while waiting.poll()[0][1] & select.POLLIN:
            try:
                fcntl.ioctl(self._descriptor, _RECEIVE, notification := bytearray(_NOTIFICATION.size))
            except OSError:  # the caller was interrupted
                continue
            key, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
            yield Call(key, thread, self._names[number], tuple(arguments))

    def is_waiting(self, call: Call) -> bool:
        try:
            fcntl.ioctl(self._descriptor, _IS_VALID, struct.pack("=Q", call.key))
        except OSError:
            return False
        return True

    def answer(self, call: Call, error: int) -> None:
        """With 0 the call goes on, and Landlock still judges it."""
        with suppress(OSError):  # the caller has gone
            fcntl.ioctl(self._descriptor, _SEND, struct.pack("=QqiI", call.key, 0, -error, 0 if error else _CONTINUE))

    def answer_with(self, call: Call, descriptor: int, flags: int) -> None:
        """The call returns a copy of the descriptor. Before Linux 5.14 it goes on instead."""
        try:
            request = struct.pack("=QIIII", call.key, _AS_THE_RESULT, descriptor, 0, flags & os.O_CLOEXEC)
            fcntl.ioctl(self._descriptor, _ADD_DESCRIPTOR, bytearray(request))
        except OSError:
            self.answer(call, 0)
