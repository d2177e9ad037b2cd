"""The process between the supervisor and the program. It ends the trial's processes, even if the supervisor dies.

The supervisor writes a byte to the lifeline: `STOP`, or a signal that it got. The keeper ends as the program did.
"""

import sys

if __name__ == "__main__" and not sys.flags.safe_path:
    del sys.path[0]

import math
import os
import resource
import select
import signal
import time
from contextlib import suppress

from miscast.runtime.interpreter import exits
from miscast.runtime.interpreter.signals import FORWARDED_SIGNALS, STOP
from miscast.runtime.records.events import Signalled
from miscast.runtime.records.journal import Journal
from miscast.runtime.records.plan import TRIAL_VARIABLE
from miscast.runtime.trial import descendants, first_process
from miscast.runtime.trial.gate.handover import Handover
from miscast.runtime.trial.terms import load_terms

GRACE_SECONDS = 5
_SAVING_SECONDS = 60  # for a last checkpoint, where the outputs are kept
_WITNESS_SECONDS = 0.05


def main(folder: str, lifeline: int) -> int:
    descendants.adopt_orphans()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [*FORWARDED_SIGNALS, signal.SIGCHLD])
    handover = Handover()
    if (pid := os.fork()) == 0:
        os.close(lifeline)
        descendants.die_with_parent()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return first_process.main(folder, handover)
    keeper = _Keeper(folder, pid, lifeline)
    handover.serve(folder, pid, keeper.stop)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    status = keeper.wait()
    descendants.end_all(f"{TRIAL_VARIABLE}={folder}")
    if keeper.is_orphan:
        from miscast.runtime.trial import folders

        folders.sweep(os.path.dirname(folder))
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if status == -signal.SIGKILL:
            os.kill(os.getpid(), signal.SIGKILL)
        status = exits.die_by(-status)
    os._exit(status)


class _Keeper:
    def __init__(self, folder: str, pid: int, lifeline: int) -> None:
        self.is_orphan = False
        self._folder, self._pid, self._lifeline = folder, pid, lifeline
        self._was_terminated = self._was_killed = False
        self._deadline: float | None = None
        self._witnessed: dict[int, float] = {}
        self._wake_up, self._alarm = os.pipe()
        os.set_blocking(self._alarm, False)
        signal.set_wakeup_fd(self._alarm, warn_on_full_buffer=False)
        for number in (*FORWARDED_SIGNALS, signal.SIGCHLD):
            signal.signal(number, lambda number, _: self._witnessed.update({number: time.monotonic()}))

    def wait(self) -> int:
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == self._pid:
                status = os.waitstatus_to_exitcode(status)
                is_our_kill = self._was_killed and status == -signal.SIGKILL
                return -signal.SIGTERM if is_our_kill and self._was_terminated else status
            if pid == 0:
                self._listen()

    def stop(self) -> None:
        """From any thread. A launcher such as torchrun needs a moment to stop its workers."""
        is_first = self._deadline is None
        self._kill_in(GRACE_SECONDS)
        if is_first:
            self._send(signal.SIGTERM)

    def _kill_in(self, seconds: float) -> None:
        self._deadline = min(self._deadline or math.inf, time.monotonic() + seconds)
        with suppress(BlockingIOError):
            os.write(self._alarm, b"\0")

    def _listen(self) -> None:
        left = None if self._deadline is None else max(self._deadline - time.monotonic(), 0.01)
        ready, _, _ = select.select([self._wake_up, *([] if self.is_orphan else [self._lifeline])], [], [], left)
        if not ready:
            self._was_killed = True
            self._send(signal.SIGKILL)
        if self._wake_up in ready:
            os.read(self._wake_up, 512)
        if self._lifeline in ready:
            message = os.read(self._lifeline, 1)
            self.is_orphan = not message
            if message and message[0] != STOP:
                self._forward(message[0])
            else:
                self.stop()

    def _forward(self, number: int) -> None:
        """One that reached the keeper too went to the whole group, as Ctrl-C does, and must not arrive twice."""
        if number == signal.SIGTERM:  # a handler of Python's, ours too, waits for the end of a native call
            self._was_terminated = True
            Journal(self._folder).add(Signalled(number))
            self._kill_in(_SAVING_SECONDS if load_terms(self._folder).keep_in else GRACE_SECONDS)
        time.sleep(_WITNESS_SECONDS)
        if time.monotonic() - self._witnessed.get(number, float("-inf")) > 10 * _WITNESS_SECONDS:
            self._send(number)

    def _send(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self._pid, number)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2])))
