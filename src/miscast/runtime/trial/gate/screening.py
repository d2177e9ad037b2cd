"""Keeps a stranger from a server of the trial where the keeper can get no copy of its socket, as in a container.

An `accept` goes on only when a client waits and all who wait are the trial's own, since later ones queue behind them.
Only the server could take a stranger out of its queue, so one who waits there ends the trial.
"""

import _thread
import errno
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Lock
from typing import NamedTuple

from miscast.runtime.trial.gate.callers import Caller
from miscast.runtime.trial.gate.peers import Peers, Queue
from miscast.runtime.trial.gate.seccomp import Call, Listener

_SIGNAL_SECONDS = 0.05  # between looks for a signal, which cannot reach a call that is held
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 1.0  # between looks at a queue, which take milliseconds for a port
_TURN_SECONDS = 1.0  # after which an `accept` that went on and took nobody has failed


class _Turn(NamedTuple):
    """An `accept` that went on. A second one for the same client would wait in the kernel, for whoever comes next."""

    thread: int
    queue: Queue
    when: float

    def is_over(self, now: Queue) -> bool:
        nameless = now.length - len(now.clients)
        was_taken = now.length < self.queue.length or len(self.queue.clients - now.clients) > nameless
        return was_taken or time.monotonic() - self.when > _TURN_SECONDS


class Screening:
    def __init__(self, listener: Listener, peers: Peers, on_stranger: Callable[[str], None]) -> None:
        """`on_stranger` takes the server's place."""
        self._listener, self._peers, self._on_stranger = listener, peers, on_stranger
        self._locks: dict[str, Lock] = {}  # these two by the server's inode
        self._turns: dict[str, _Turn] = {}
        self._waiting: dict[Event, bool] = {}  # whether each waits at a port

    def answer(self, call: Call, caller: Caller) -> None:
        """For an `accept`. One that has to wait is answered later."""
        protocol = caller.protocol(call.arguments[0])
        if "TCP" not in protocol and "UNIX" not in protocol:
            self._listener.answer(call, 0)
        elif not self._settle(call, caller, server := caller.inode(call.arguments[0])):
            self._waiting[news := Event()] = "TCP" in protocol
            _thread.start_new_thread(self._wait, (call, caller, server, news))

    def expect(self, call: Call, caller: Caller) -> None:
        """For a `connect` that is about to go on."""
        for news, is_at_a_port in self._waiting.copy().items():
            if is_at_a_port == ("TCP" in caller.protocol(call.arguments[0])):
                news.set()

    def _wait(self, call: Call, caller: Caller, server: str, news: Event) -> None:
        error, pause, looked = errno.EBADF, _SHORTEST_PAUSE, time.monotonic()
        with suppress(Exception):  # it must be answered, whatever happens
            while self._listener.is_waiting(call):
                if has_news := news.wait(min(pause, _SIGNAL_SECONDS)):
                    news.clear()
                if caller.inode(call.arguments[0]) != server:
                    break
                if has_news or time.monotonic() - looked >= pause:
                    if self._settle(call, caller, server):
                        error = 0
                        break
                    pause, looked = _SHORTEST_PAUSE if has_news else min(2 * pause, _LONGEST_PAUSE), time.monotonic()
                if not has_news and caller.has_a_signal():
                    error = errno.EINTR
                    break
        del self._waiting[news]
        if error:
            self._listener.answer(call, error)

    def _settle(self, call: Call, caller: Caller, server: str) -> bool:
        """Whether the call has been answered."""
        descriptor = call.arguments[0]
        with self._locks.setdefault(server, Lock()):
            queue = self._peers.queue_at(caller, descriptor)
            if (turn := self._turns.pop(server, None)) and turn.thread != call.thread:
                if not turn.is_over(queue):
                    self._turns[server] = turn
                    return False
                queue = self._peers.queue_at(caller, descriptor)  # it may have moved during the first look
            if queue.has_a_stranger:
                self._on_stranger(queue.place)
                error = errno.ECONNABORTED
            elif queue.length:
                self._peers.note_accepted(queue)
                self._turns[server], error = _Turn(call.thread, queue, time.monotonic()), 0
            elif not queue.is_open:
                error = errno.EINVAL
            elif caller.is_blocking(descriptor):
                return False
            else:
                error = errno.EAGAIN
            self._listener.answer(call, error)
        return True
