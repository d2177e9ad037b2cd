"""Who is at the other end of an address."""

import os
import posix
import re
import socket
import struct
import sys
from contextlib import suppress
from enum import Enum, auto
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from miscast.runtime.shadow.view import lies_in
from miscast.runtime.trial.gate.callers import Caller
from miscast.runtime.uploads.sockets import DNS_PORT, shown

LONGEST_ADDRESS = 128
_LISTENING, _NO_INODE = "0A", "0"
_WAITING = ("01", "08")  # established, or closed by the peer
# Socket files through which correct programs look up names, log, draw, play sound and share a GPU.
_SERVICES = re.compile(
    r"(/var)?/run/(\.?nscd|nslcd/|avahi-daemon/|samba/winbindd/|systemd/(resolve|userdb|journal|machine)/|nvidia)"
    r"|/var/lib/sss/pipes/|/dev/log$|@?/tmp/\.(X11|ICE)-unix/|/tmp/nvidia-mps/|@cuda-uvmfd-"
    r"|/run/user/\d+/(wayland-|pulse/|pipewire-|at-spi/)|/mnt/wslg/"
)


class Kind(Enum):
    HARMLESS = auto()  # a process of the trial, or a service of the system
    NOBODY = auto()  # a port of this machine on which nothing listens
    FOREIGN = auto()


class Peer(NamedTuple):
    kind: Kind
    name: str = ""
    is_datagram: bool = False


class Peers:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._own: set[str] = set()  # the inodes of the sockets that the trial has bound, or connected to itself

    def note_own(self, caller: Caller, descriptor: int) -> None:
        self._own.add(_inode_of(caller, descriptor))

    def is_a_stranger(self, caller: Caller, client: socket.socket, address: bytes) -> bool:
        """For a connection that has been accepted, and the `sockaddr` of its other end."""
        if client.family == socket.AF_UNIX:
            process, _, _ = struct.unpack("3i", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            return _is_outside(process)
        host, port = _host_and_port(address)
        clients = _clients_of(client.getsockname()[1], caller.table("tcp") + caller.table("tcp6"))
        return self._is_foreign(host, clients.get((host, port), _NO_INODE))

    def port_with_a_stranger_waiting(self, caller: Caller, descriptor: int) -> int | None:
        if not _protocol_of(caller, descriptor).startswith(b"TCP"):
            return None
        rows, inode = caller.table("tcp") + caller.table("tcp6"), _inode_of(caller, descriptor)
        _, port = next((_endpoint(row[1]) for row in rows if row[9] == inode), (None, 0))
        clients = _clients_of(port, rows)
        waiting = (_endpoint(row[2]) for row in rows if row[1].endswith(f":{port:04X}") and _is_waiting(row))
        return port if any(self._is_foreign(each[0], clients.get(each, _NO_INODE)) for each in waiting) else None

    def _is_foreign(self, host: IPv4Address | IPv6Address, inode: str) -> bool:
        """A client on this machine that has closed its end has no inode, and reads nothing."""
        return not _is_local(host) or not (inode == _NO_INODE or inode in self._own)

    def at(self, caller: Caller, descriptor: int, address: bytes) -> Peer:
        """`address` is a `sockaddr`."""
        family = int.from_bytes(address[:2], sys.byteorder)
        if family == socket.AF_UNIX:
            return self._at_file(caller, address[2:])
        if family not in (socket.AF_INET, socket.AF_INET6):
            return Peer(Kind.HARMLESS)
        host, port = _host_and_port(address)
        is_datagram = _protocol_of(caller, descriptor).startswith(b"UDP")
        if port == DNS_PORT or (is_datagram and not port):  # resolvers rank addresses by connecting to port 0
            return Peer(Kind.HARMLESS)
        if _is_local(host):
            inodes = _bound_to(caller, host, port, is_datagram=is_datagram)
            if inodes <= self._own:
                if inodes and not is_datagram:
                    self.note_own(caller, descriptor)
                return Peer(Kind.HARMLESS if inodes or is_datagram else Kind.NOBODY)
        return Peer(Kind.FOREIGN, shown((str(host), port)), is_datagram)

    def _at_file(self, caller: Caller, address: bytes) -> Peer:
        if address.startswith(b"\0"):
            name = path = os.fsdecode(address.replace(b"\0", b"@"))
        else:
            name = os.fsdecode(address.partition(b"\0")[0])
            path = os.path.realpath(caller.absolute(name))
            if lies_in(path, self._folder) or not os.path.exists(path):
                return Peer(Kind.HARMLESS)
        if _SERVICES.match(name) or _SERVICES.match(path):
            return Peer(Kind.HARMLESS)
        inodes = {row[6] for row in caller.table("unix") if row[7:] == [name]}
        is_harmless = bool(inodes & self._own) or (name.startswith("@") and not inodes)
        return Peer(Kind.HARMLESS) if is_harmless else Peer(Kind.FOREIGN, name)


def _is_outside(process: int) -> bool:
    """The keeper adopts the trial's orphans. A client that has ended reads nothing."""
    with suppress(FileNotFoundError, ProcessLookupError):
        while process not in (0, os.getpid()):
            process = Caller(process).parent()
    return process == 0


def _host_and_port(address: bytes) -> tuple[IPv4Address | IPv6Address, int]:
    is_short = int.from_bytes(address[:2], sys.byteorder) == socket.AF_INET
    return _plain(address[4:8] if is_short else address[8:24]), int.from_bytes(address[2:4], "big")


def _clients_of(port: int, rows: list[list[str]]) -> dict[tuple[IPv4Address | IPv6Address, int], str]:
    return {_endpoint(row[1]): row[9] for row in rows if row[2].endswith(f":{port:04X}")}


def _inode_of(caller: Caller, descriptor: int) -> str:
    return posix.readlink(caller.entry(descriptor)).removeprefix("socket:[").removesuffix("]")


def _protocol_of(caller: Caller, descriptor: int) -> bytes:
    return bytes(vars(posix)["getxattr"](caller.entry(descriptor), "system.sockprotoname"))


def _is_waiting(row: list[str]) -> bool:
    return row[3] in _WAITING and row[9] == _NO_INODE


def _endpoint(column: str) -> tuple[IPv4Address | IPv6Address, int]:
    host, _, port = column.partition(":")
    words = [int(word, 16) for word in re.findall(r"\w{8}", host)]
    return _plain(struct.pack(f"{len(words)}I", *words)), int(port, 16)


def _plain(packed: bytes) -> IPv4Address | IPv6Address:
    host = ip_address(packed)
    return getattr(host, "ipv4_mapped", None) or host


def _is_local(host: IPv4Address | IPv6Address) -> bool:
    """Only an address of this machine can be bound."""
    if host.is_loopback or host.is_unspecified:
        return True
    if host.version == 6:
        with open("/proc/net/if_inet6") as addresses:  # a link-local one could not be bound without its interface
            return any(line.startswith(host.packed.hex()) for line in addresses)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.bind((str(host), 0))
            probe.connect((str(host), DNS_PORT))  # which sends nothing, and fails for a broadcast
        except OSError:
            return False
    return not host.is_multicast


def _bound_to(caller: Caller, host: IPv4Address | IPv6Address, port: int, *, is_datagram: bool) -> set[str]:
    """The inodes of the sockets that could get what is sent there."""
    if host.is_unspecified:
        host = ip_address("127.0.0.1" if host.version == 4 else "::1")
    protocol, ending = "udp" if is_datagram else "tcp", f":{port:04X}"
    found: dict[IPv4Address | IPv6Address, set[str]] = {}
    for row in caller.table(protocol) + caller.table(protocol + "6"):
        if row[1].endswith(ending) and (is_datagram or row[3] == _LISTENING):
            found.setdefault(_endpoint(row[1])[0], set()).add(row[9])
    by_preference = (host, *([IPv4Address(0)] if host.version == 4 else []), IPv6Address(0))
    return next((found[each] for each in by_preference if each in found), set())
