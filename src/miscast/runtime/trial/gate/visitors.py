"""Turns away a stranger who connects to a server of the trial, as a dashboard does to subscribe to its results."""

import ctypes
import errno
import os
import posix
import select
import socket
from collections.abc import Callable

from miscast.runtime.trial.gate.callers import Caller
from miscast.runtime.trial.gate.peers import Peers

_PIDFD_GETFD = 438


def judge(caller: Caller, descriptor: int, peers: Peers, unchecked: Callable[[str], None]) -> int:
    """The error of an `accept`, or 0. Only the head of a queue can be taken off, so all who wait must be strangers."""
    port, are_strangers = peers.waiting_at(caller, descriptor)
    if not any(are_strangers):
        return 0
    if all(are_strangers) and _hang_up(caller, descriptor):
        unchecked(f"a connection from outside the trial to its port {port} was closed; `--allow-uploads` lets it in")
        return errno.ECONNABORTED  # as for a client that gave up, which servers expect
    unchecked(f"a connection from outside the trial reached its port {port}, and may have got its results")
    return 0


def _hang_up(caller: Caller, descriptor: int) -> bool:
    process = vars(os)["pidfd_open"](caller.process())
    try:
        copy = ctypes.CDLL(None).syscall(*map(ctypes.c_long, (_PIDFD_GETFD, process, descriptor, 0)))
    finally:
        posix.close(process)
    if copy < 0:  # before Linux 5.6
        return False
    with socket.socket(fileno=copy) as server:
        if select.select([server], [], [], 0)[0]:
            server.accept()[0].close()
    return True
