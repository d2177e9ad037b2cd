"""Importing this forbids `pidfd_getfd` to the process and all that it starts, as Docker's default filter does."""

import ctypes
import errno
import struct

from miscast.runtime.trial.gate import seccomp

LOAD_NUMBER, ALLOW, FAIL = (0x20, 0, 0, 0), (0x06, 0, 0, 0x7FFF0000), (0x06, 0, 0, 0x50000 | errno.EPERM)
STEPS = [LOAD_NUMBER, (0x15, 0, 1, 438), FAIL, ALLOW]

libc = ctypes.CDLL(None)
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in STEPS))
libc.prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0)))
program = struct.pack("HP", len(STEPS), ctypes.addressof(code))
assert libc.syscall(*map(ctypes.c_long, (seccomp.number_of("seccomp"), 1, 4)), program) == 0
