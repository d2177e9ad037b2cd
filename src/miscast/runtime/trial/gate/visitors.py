"""Turns away a stranger who connects to a server of the trial, as a dashboard does to subscribe to its results.

Nothing tells who is next in a server's queue. So the keeper accepts in its place, and hands over the trial's own.
"""

import _thread
import ctypes
import errno
import math
import os
import posix
import select
import socket
import struct
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from miscast.runtime.trial.gate import seccomp
from miscast.runtime.trial.gate.callers import Caller
from miscast.runtime.trial.gate.peers import LONGEST_ADDRESS, Peers
from miscast.runtime.trial.gate.screening import Screening
from miscast.runtime.trial.gate.seccomp import Call, Listener
from miscast.runtime.uploads.sockets import shown

_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
_LOOK_MILLISECONDS = 50  # for a signal, which cannot reach a call that is held
_FAMILIES = (socket.AF_INET, socket.AF_INET6, socket.AF_UNIX)

_libc = ctypes.CDLL(None, use_errno=True)


class Visitors:
    def __init__(self, listener: Listener, peers: Peers, report: Callable[[str], None], screening: Screening) -> None:
        self._listener, self._peers, self._report, self._screening = listener, peers, report, screening
        self._taking = _thread.allocate_lock()  # of two who wait for one client, the slower would block

    def answer(self, call: Call, caller: Caller) -> None:
        """For an `accept`. One that has to wait is answered later."""
        with ExitStack() as stack:
            try:
                stack.callback(posix.close, process := _descriptor_of(caller.process()))
                server = stack.enter_context(_copy(process, call.arguments[0]))
            except OSError:  # an old kernel, or Docker without CAP_SYS_PTRACE
                self._screening.answer(call, caller)
                return
            if server.family not in _FAMILIES or not server.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                self._listener.answer(call, 0)
                return
            error = self._take(call, caller, server)
            if error == errno.EAGAIN and os.get_blocking(server.fileno()):
                _thread.start_new_thread(self._wait, (call, caller, server, process, stack.pop_all()))
            elif error:
                self._listener.answer(call, error)

    def _wait(self, call: Call, caller: Caller, server: socket.socket, process: int, stack: ExitStack) -> None:
        """The copy of the socket must not outlive its process, or the port would stay taken."""
        error = errno.EINTR
        with stack, suppress(Exception):  # it must be answered, whatever happens
            seconds, microseconds = struct.unpack("2l", server.getsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, 16))
            deadline = time.monotonic() + (seconds + microseconds / 1e6 or math.inf)
            events = select.poll()
            for descriptor in (server.fileno(), process):
                events.register(descriptor, select.POLLIN)
            while error in (errno.EINTR, errno.EAGAIN, errno.ECONNABORTED) and time.monotonic() < deadline:
                has_news = events.poll(_LOOK_MILLISECONDS)
                if not self._listener.is_waiting(call) or (not has_news and caller.has_a_signal()):
                    error = errno.EINTR
                    break
                error = self._take(call, caller, server)
        if error:
            self._listener.answer(call, error)

    def _take(self, call: Call, caller: Caller, server: socket.socket) -> int:
        """The call's error, or 0 if it has been given a client."""
        _, address_at, size_at, flags = call.arguments[:4]
        flags = flags & 0x7FFFFFFF if call.name == "accept4" else 0
        address, size = ctypes.create_string_buffer(LONGEST_ADDRESS), ctypes.c_uint32(LONGEST_ADDRESS)
        (arrival := select.poll()).register(server, select.POLLIN)
        with self._taking:
            if not arrival.poll(0):
                return errno.EAGAIN
            if (descriptor := _libc.accept4(server.fileno(), address, ctypes.byref(size), flags)) < 0:
                return ctypes.get_errno()
        with socket.socket(fileno=descriptor) as client:
            if self._peers.is_a_stranger(caller, client, address.raw):
                at = server.getsockname()
                place = f"port {at[1]}" if isinstance(at, tuple) else f"socket {shown(at)}"
                self._report(
                    f"a connection from outside the trial to its {place} was closed; `--allow-uploads` lets it in"
                )
                return errno.ECONNABORTED  # as for a client that gave up, which servers expect
            if address_at:
                (room,) = struct.unpack("I", caller.read(size_at, 4))
                caller.write(address_at, address.raw[: min(room, size.value)])
                caller.write(size_at, bytes(size))
            self._listener.answer_with(call, descriptor, flags)
        return 0


def _descriptor_of(process: int) -> int:
    return _checked(_libc.syscall(*map(ctypes.c_long, (_PIDFD_OPEN, process, 0))))


def _copy(process: int, descriptor: int) -> socket.socket:
    if seccomp.linux_version() < seccomp.HANDS_OVER:
        raise OSError(errno.ENOSYS, "seccomp")
    copy = _checked(_libc.syscall(*map(ctypes.c_long, (_PIDFD_GETFD, process, descriptor, 0))))
    try:
        return socket.socket(fileno=copy)
    except OSError:
        posix.close(copy)
        raise


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), "pidfd")
    return result
