"""What Linux's `sock_diag` tells of a socket file or an abstract socket. It needs no privilege."""

import os
import socket
import struct
from typing import NamedTuple

_NETLINK, _SOCK_DIAG, _BY_FAMILY, _ERROR, _IS_REQUEST = 16, 4, 20, 2, 1
_SHOW_NAME, _SHOW_CLIENTS, _ANY = 1, 8, 0xFFFFFFFF
_NAME, _CLIENTS, _SHUTDOWN = 0, 3, 6
_LISTENING, _NO_RECEIVING = 10, 1
_REQUEST, _REPLY, _ATTRIBUTE = struct.Struct("=IHH8xB3x5I"), struct.Struct("=4xH12xB13x"), struct.Struct("=HH")


class Server(NamedTuple):
    name: str
    is_open: bool
    clients: list[str]  # the inodes of those that wait, with "0" for one that has closed its end


def server_at(inode: str) -> Server | None:
    """None on a kernel that was built without this, and for a socket in another network."""
    wanted = (socket.AF_UNIX, _ANY, int(inode), _SHOW_NAME | _SHOW_CLIENTS, _ANY, _ANY)
    try:
        with socket.socket(_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as kernel:
            kernel.send(_REQUEST.pack(_REQUEST.size, _BY_FAMILY, _IS_REQUEST, *wanted))
            reply = kernel.recv(1 << 16, socket.MSG_DONTWAIT)
    except OSError:
        return None
    kind, state = _REPLY.unpack_from(reply)
    if kind == _ERROR:
        return None
    parts, at = {}, _REPLY.size
    while at < len(reply):
        size, part = _ATTRIBUTE.unpack_from(reply, at)
        parts[part] = reply[at + _ATTRIBUTE.size : at + size]
        at += size + -size % 4
    clients = [str(each) for each in memoryview(parts.get(_CLIENTS, b"")).cast("I")]
    is_open = state == _LISTENING and not parts.get(_SHUTDOWN, b"\0")[0] & _NO_RECEIVING
    return Server(os.fsdecode(parts.get(_NAME, b"").rstrip(b"\0")), is_open, clients)
