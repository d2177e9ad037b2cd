"""Who is at the other end of an address."""

import _thread
import os
import re
import socket
import struct
import sys
import time
from collections import Counter, deque
from contextlib import suppress
from enum import Enum, auto
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from miscast.runtime.shadow.view import lies_in
from miscast.runtime.trial.gate import unix_diag
from miscast.runtime.trial.gate.callers import Caller
from miscast.runtime.uploads.sockets import DNS_PORT, shown

LONGEST_ADDRESS = 128
_LISTENING, _NO_INODE = "0A", "0"
_ACCEPTS, _UNCONNECTED = 1 << 16, "01"  # in the table of socket files
_LANDING_SECONDS = 1  # for a connection that went on to reach its queue
_WAITING = ("01", "08")  # established, or closed by the peer
_MOST_CLIENTS = 1 << 16  # a loader makes one for every tensor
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


class Queue(NamedTuple):
    """Those who wait for a server to accept them."""

    place: str
    length: int = 0
    clients: frozenset[object] = frozenset()  # one that has given up may be missing
    has_a_stranger: bool = False
    is_open: bool = True
    counted_as: str | None = None  # if they could only be counted


class Peers:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._own: set[str] = set()  # the inodes of the sockets that the trial has bound, or connected to itself
        self._file_clients: deque[str] = deque(maxlen=_MOST_CLIENTS)  # those of its own, the latest first
        self._hidden: set[str] = set()  # the inodes of the servers whose clients the kernel does not name
        self._expected: Counter[str] = Counter()  # its clients that nobody has accepted, by the socket file's last name
        self._counting = _thread.allocate_lock()
        self._connecting: dict[int, tuple[str, str]] = {}  # each thread's latest of those: its inode, and that name

    def note_own(self, caller: Caller, descriptor: int) -> None:
        self._own.add(caller.inode(descriptor))

    def is_a_stranger(self, caller: Caller, client: socket.socket, address: bytes) -> bool:
        """For a connection that has been accepted, and the `sockaddr` of its other end."""
        if client.family == socket.AF_UNIX:
            process, _, _ = struct.unpack("3i", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            return _is_outside(process)
        host, port = _host_and_port(address)
        clients = _clients_of(client.getsockname()[1], caller.table("tcp") + caller.table("tcp6"))
        return self._is_foreign(host, clients.get((host, port), _NO_INODE))

    def queue_at(self, caller: Caller, descriptor: int) -> Queue:
        """For a server at a TCP port or a socket file."""
        protocol, inode = caller.protocol(descriptor), caller.inode(descriptor)
        if "TCP" not in protocol:
            return self._queue_at_file(caller, inode)
        tables = ("tcp6", "tcp") if "v6" in protocol else ("tcp", "tcp6")
        queue = self._queue_at_port(caller, inode, *tables)
        return queue if queue.is_open else self._queue_at_port(caller, inode, *tables)  # a busy table may skip a row

    def _queue_at_port(self, caller: Caller, inode: str, table: str, other_table: str) -> Queue:
        """Servers come first in a table, so each client that one counts is in the rows that are read after it."""
        rows = caller.table(table)
        if not (server := next((row for row in rows if row[9] == inode and row[3] == _LISTENING), None)):
            return Queue("", is_open=False)
        (host, port), length = _endpoint(server[1]), int(server[4].partition(":")[2], 16)
        if not length:
            return Queue(f"port {port}")
        ending = f":{port:04X}" if host.is_unspecified else server[1]
        waiting = frozenset(_endpoint(row[2]) for row in rows if row[1].endswith(ending) and _is_waiting(row))
        inodes = _clients_of(port, rows + caller.table(other_table))
        has_a_stranger = any(self._is_foreign(each[0], inodes.get(each, _NO_INODE)) for each in waiting)
        return Queue(f"port {port}", length, waiting, has_a_stranger)

    def _queue_at_file(self, caller: Caller, inode: str) -> Queue:
        if inode not in self._hidden and (server := unix_diag.server_at(inode)):
            waiting = frozenset(server.clients) - {_NO_INODE}
            has_a_stranger = not all(each in self._own or each in self._file_clients for each in waiting)
            return Queue(f"socket {shown(server.name)}", len(server.clients), waiting, has_a_stranger, server.is_open)
        self._hidden.add(inode)
        return self._counted_queue(caller, inode)

    def _counted_queue(self, caller: Caller, inode: str) -> Queue:
        """A client of ours that is still on its way must not stand for a stranger who is there already."""
        deadline = time.monotonic() + _LANDING_SECONDS
        while True:
            expected, connecting = Counter(dict(self._expected)), self._connecting.copy()
            rows = caller.table("unix")
            name = next((row[7] for row in rows if row[6] == inode and int(row[3], 16) & _ACCEPTS and row[7:]), None)
            if name is None:
                return Queue("", is_open=False)
            key, unconnected = os.path.basename(name), {row[6] for row in rows if row[5] == _UNCONNECTED}
            landed = expected[key] - sum(to == key and each in unconnected for each, to in connecting.values())
            length = sum(row[6:] == [_NO_INODE, name] for row in caller.table("unix"))
            are_ours = length <= max(landed, 0)
            if are_ours or length > self._expected[key] or time.monotonic() > deadline:
                return Queue(f"socket {name}", length, has_a_stranger=not are_ours, counted_as=key)
            time.sleep(0.001)

    def _expect(self, caller: Caller, client: str, name: str) -> None:
        self._connecting[caller.thread] = client, (key := os.path.basename(name))
        with self._counting:
            self._expected[key] += 1

    def note_accepted(self, queue: Queue) -> None:
        if queue.counted_as is not None:
            with self._counting:
                self._expected[queue.counted_as] -= 1

    def _is_foreign(self, host: IPv4Address | IPv6Address, inode: str) -> bool:
        """A client on this machine that has closed its end has no inode, and reads nothing."""
        return not _is_local(host) or not (inode == _NO_INODE or inode in self._own)

    def at(self, caller: Caller, descriptor: int, address: bytes) -> Peer:
        """`address` is a `sockaddr`."""
        family = int.from_bytes(address[:2], sys.byteorder)
        if family == socket.AF_UNIX:
            self._file_clients.appendleft(client := caller.inode(descriptor))
            return self._at_file(caller, client, address[2:])
        if family not in (socket.AF_INET, socket.AF_INET6):
            return Peer(Kind.HARMLESS)
        host, port = _host_and_port(address)
        is_datagram = caller.protocol(descriptor).startswith("UDP")
        if port == DNS_PORT or (is_datagram and not port):  # resolvers rank addresses by connecting to port 0
            return Peer(Kind.HARMLESS)
        if _is_local(host):
            inodes = _bound_to(caller, host, port, is_datagram=is_datagram)
            if inodes <= self._own:
                if inodes:
                    self.note_own(caller, descriptor)
                return Peer(Kind.HARMLESS if inodes else Kind.NOBODY, shown((str(host), port)), is_datagram)
        return Peer(Kind.FOREIGN, shown((str(host), port)), is_datagram)

    def _at_file(self, caller: Caller, client: str, address: bytes) -> Peer:
        if address.startswith(b"\0"):
            name = path = os.fsdecode(address.replace(b"\0", b"@"))
        else:
            name = os.fsdecode(address.partition(b"\0")[0])
            path = os.path.realpath(caller.absolute(name))
            if not os.path.exists(path):
                return Peer(Kind.HARMLESS)
            if lies_in(path, self._folder):
                self._expect(caller, client, path)
                return Peer(Kind.HARMLESS)
        if _SERVICES.match(name) or _SERVICES.match(path):
            return Peer(Kind.HARMLESS)
        inodes = {row[6] for row in caller.table("unix") if row[7:] == [name]}
        if inodes & self._own:
            self._expect(caller, client, name)
            return Peer(Kind.HARMLESS)
        return Peer(Kind.HARMLESS) if name.startswith("@") and not inodes else Peer(Kind.FOREIGN, name)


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
