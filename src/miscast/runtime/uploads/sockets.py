"""Python's sockets. Those that a judged client opens get a pass, and the refusal of any other names its line.

An audit hook would see the same calls, but Python would then call it for every `id()` and every look at a frame.
"""

import errno
import os
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from types import CoroutineType
from typing import Any

from miscast.runtime.interpreter.hooks import Around, wrap_on_import
from miscast.runtime.records import marks
from miscast.runtime.uploads import passes
from miscast.runtime.uploads.refusal import refuse_connection

DNS_PORT = 53

_folder = ""
_is_judged = ContextVar("is_judged", default=False)  # it follows a client into the tasks that it starts


def install(folder: str) -> None:
    global _folder
    _folder = folder
    passes.wear_badge(folder)
    wrap_on_import("socket", "socket.connect", _connect)
    wrap_on_import("socket", "socket.connect_ex", _connect_ex)
    wrap_on_import("socket", "socket.accept", _accept)
    wrap_on_import("socket", "socket.sendto", _send_to)
    wrap_on_import("socket", "socket.sendmsg", _send_message)


def judged(call: Around, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a client whose every request is judged, so that it may connect anywhere."""
    with _judging(), passes.shown(_folder, passes.JUDGED):
        result = call(*args, **kwargs)
    return _judged_later(result) if isinstance(result, CoroutineType) else result


def shown(address: Any) -> str:
    if not isinstance(address, tuple):
        return os.fsdecode(address).replace("\0", "@")
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in str(host) else f"{host}:{port}"


async def _judged_later(coroutine: Coroutine[Any, Any, Any]) -> Any:
    with _judging():
        return await coroutine


@contextmanager
def _judging() -> Iterator[None]:
    token = _is_judged.set(True)
    try:
        yield
    finally:
        _is_judged.reset(token)


@contextmanager
def _reaching(address: Any) -> Iterator[None]:
    if isinstance(address, str) and address.startswith(_folder):  # a loader does this for every tensor
        yield
    elif _is_judged.get():
        with passes.shown(_folder, passes.JUDGED):
            yield
    elif not marks.has(_folder, marks.GATE):
        if _is_remote(address):
            raise refuse_connection(shown(address))
        yield
    else:
        try:
            with passes.shown(_folder, passes.REPORTS_ITSELF):
                yield
        except PermissionError:
            raise refuse_connection(shown(address)) from None


def _connect(connect: Around, sock: Any, address: Any, /) -> Any:
    if _only_aims(sock, address):
        return _aim(connect, sock, address)
    with _reaching(address):
        connect(sock, address)
        # If a signal ends the wait at the gate, Python takes the connection to be under way, and soon to be made.
        if sock.gettimeout() != 0 and not _is_connected(sock):
            _connect_again(connect, sock, address)
    return None


def _only_aims(sock: Any, address: Any) -> bool:
    import socket

    return sock.type == socket.SOCK_DGRAM and isinstance(address, tuple) and not _is_judged.get()


def _aim(connect: Around, sock: Any, address: Any) -> Any:
    """Connecting a UDP socket is how a program learns its own address. So that works, and only a send is refused."""
    import socket

    result = errno.EACCES  # as `connect_ex` says it
    with suppress(PermissionError), passes.shown(_folder, passes.REPORTS_ITSELF):
        result = connect(sock, address)
    if is_foreign := result == errno.EACCES:
        with suppress(OSError):  # it takes effect all the same, and holds for whoever gets the descriptor
            sock.shutdown(socket.SHUT_WR)
        with passes.shown(_folder, passes.JUDGED):
            result = connect(sock, address)
    if type(sock) is socket.socket or (is_foreign and type(sock).__base__ is socket.socket):
        sock.__class__ = _connected_datagrams(sock.__class__)
    return result


def _is_connected(sock: Any) -> bool:
    try:
        sock.getpeername()
    except OSError:
        return False
    return True


def _connect_again(connect: Around, sock: Any, address: Any) -> None:
    try:
        connect(sock, address)
    except OSError as error:
        if error.errno != errno.EISCONN:  # else it had been made, and the peer has closed it already
            raise


def _connect_ex(connect: Around, sock: Any, address: Any, /) -> int:
    if _only_aims(sock, address):
        return int(_aim(connect, sock, address))
    try:
        with _reaching(address):
            if (number := int(connect(sock, address))) == errno.EACCES:
                raise PermissionError
    except PermissionError:
        return errno.EACCES
    return number


def _accept(accept: Around, sock: Any, /) -> Any:
    """The wait comes first, since at the gate a signal is noticed late."""
    import select

    would_wait = sock.gettimeout() is None and sock.fileno() >= 0
    if not (would_wait and marks.has(_folder, marks.GATE)):
        return accept(sock)
    (arrival := select.poll()).register(sock, select.POLLIN)
    if arrival.poll(0):  # a server that saw this client come must get back to its own loop
        return accept(sock)
    while True:
        arrival.poll()
        with suppress(ConnectionAbortedError):
            return accept(sock)


def _send_to(send: Around, sock: Any, /, *args: Any) -> Any:
    with _reaching(args[-1] if args else None):
        return send(sock, *args)


def _send_message(send: Around, sock: Any, /, *args: Any) -> Any:
    is_addressed = len(args) == 4 and args[3] is not None
    return _send_to(send, sock, *args) if is_addressed else send(sock, *args)


@cache
def _connected_datagrams(plain: Any) -> type:
    """Each send names its peer, so that the gate sees it and a refusal has its line."""

    def send(sock: Any, data: Any, flags: int = 0, /) -> Any:
        if marks.has(_folder, marks.GATE):
            try:
                return sock.sendto(data, flags, sock.getpeername())
            except BrokenPipeError:  # we have shut it, but the gate finds no stranger at that port
                return _send_in_place_of(sock, data, flags)
        with _reaching(sock.getpeername()):
            return plain.send(sock, data, flags)

    def sendall(sock: Any, /, *args: Any) -> None:
        send(sock, *args)

    return type("socket", (plain,), {"__slots__": (), "__module__": "socket", "send": send, "sendall": sendall})


def _send_in_place_of(sock: Any, data: Any, flags: int) -> int:
    """From the same address, so that an answer finds it."""
    import socket

    with socket.socket(sock.family, socket.SOCK_DGRAM) as twin:
        for each in (sock, twin):
            each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        twin.bind(sock.getsockname())
        return twin.sendto(data, flags, sock.getpeername())


def _is_remote(address: Any) -> bool:
    """Without the gate nobody knows whose a port of this machine is, and ranks need theirs."""
    import socket

    if not isinstance(address, tuple) or not isinstance(address[0], str) or address[1] == DNS_PORT:
        return False
    family, _, _, _, resolved = socket.getaddrinfo(address[0] or None, 0)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        try:
            probe.bind(resolved)
        except OSError:
            return True
    return False
