"""The program's first process puts the filter on itself, and hands the other end to the keeper."""

import _socket
import _thread
import os
import posix
import struct
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from miscast.runtime.trial.gate import seccomp
from miscast.runtime.trial.gate.held import HANDING_OVER, METADATA, NETWORK, OUTPUTS
from miscast.runtime.trial.terms import Terms


class Handover:
    """Made before the keeper forks."""

    def __init__(self) -> None:
        self._keepers, self._programs = _socket.socketpair()

    def hold_calls(self, terms: Terms) -> bool:
        """In the first process. Returns whether the gate stands."""
        self._keepers.close()
        with closing(self._programs) as line, suppress(OSError):
            if line.recv(1):
                held = {**dict.fromkeys(METADATA, ()), **OUTPUTS, **({} if terms.allow_uploads else NETWORK)}
                listener = seccomp.install(held, absent=["io_uring_setup"])  # a ring would go round the filter
                line.sendmsg(
                    [b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))], HANDING_OVER
                )
                posix.close(listener)
                return True
        return False

    def serve(self, folder: str, pid: int, stop: Callable[[], None]) -> None:
        """In the keeper, while its signals are blocked, so that the thread takes none. `stop` ends the program."""
        self._programs.close()
        with closing(self._keepers) as line, suppress(OSError):
            if sys.platform != "linux":
                return
            for name in ("mem", "syscall"):  # a system may forbid looking into even one's own children
                posix.close(posix.open(f"/proc/{pid}/{name}", os.O_RDONLY))
            line.send(b".")
            enclosed: list[Any] = line.recvmsg(1, _socket.CMSG_SPACE(4))[1]
            if enclosed:
                _thread.start_new_thread(_answer_all, (folder, stop, struct.unpack("i", enclosed[0][2])[0]))


def _answer_all(folder: str, stop: Callable[[], None], descriptor: int) -> None:
    """Most programs make no such call, and so nothing is imported for them."""
    listener, answers = seccomp.Listener(descriptor), None
    try:
        for call in listener.calls():
            from miscast.runtime.trial.gate.answers import Answers

            answers = answers or Answers(folder, listener, stop)
            answers.give(call)
    finally:
        posix.close(descriptor)  # the calls then fail, where they would wait for ever
