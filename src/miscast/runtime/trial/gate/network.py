"""A connection goes on if a judged client opens it, or if it stays inside the trial. Any other is refused."""

import errno
import os
import re
import struct
from collections.abc import Callable, Iterable
from functools import partial

from miscast.runtime.trial.gate.callers import Caller
from miscast.runtime.trial.gate.held import SERVING
from miscast.runtime.trial.gate.peers import LONGEST_ADDRESS, Kind, Peers
from miscast.runtime.trial.gate.seccomp import Call
from miscast.runtime.uploads import native, passes

_NAME_SERVICES = re.compile(r".*/(lib(nss_|resolv|cares)|_cares\.)")
_MESSAGE = struct.Struct("QI52x")  # an `mmsghdr`, which begins as a `msghdr` does: with an address and its size
_MOST_MESSAGES = 1024


class Network:
    def __init__(
        self,
        folder: str,
        on_refusal: Callable[[str, int, str | None], None],
        on_precaution: Callable[[str, str | None], None],
    ) -> None:
        """`on_refusal` takes the peer, the thread and the client, which is None if that reports it with its line.

        `on_precaution` takes the peer and the client, for a refusal that has kept nothing from anybody yet.
        """
        self._folder, self.peers = folder, Peers(folder)
        self._on_refusal, self._on_precaution = on_refusal, on_precaution

    def judge(self, call: Call, caller: Caller) -> int:
        """The call's error, or 0."""
        if call.name not in SERVING and not (addresses := _addresses(call, caller)):
            return 0
        if call.name in SERVING or passes.has(self._folder, passes.JUDGED, caller.thread):
            self.peers.note_own(caller, call.arguments[0])
            return 0
        return next(filter(None, (self._judge_address(call, caller, each) for each in addresses)), 0)

    def _judge_address(self, call: Call, caller: Caller, address: bytes) -> int:
        peer = self.peers.at(caller, call.arguments[0], address)
        # Connecting a UDP socket sends nothing, and tells the local address. But what is then written cannot be held.
        only_aims = peer.is_datagram and call.name == "connect"
        if peer.kind is Kind.HARMLESS or (peer.kind is Kind.NOBODY and peer.is_datagram and not only_aims):
            return 0
        client = None
        if not passes.has(self._folder, passes.REPORTS_ITSELF, caller.thread):
            libraries, is_held = caller.libraries(), caller.has_mapped(passes.badge(self._folder))
            if (only_aims and caller.is_resolving()) or _is_judged(caller, libraries, is_held=is_held):
                return 0
            if is_held or not caller.has_variable(passes.IS_REPORTED):
                client = _package_of(libraries[0]) if libraries and is_held else caller.program()
        elif only_aims:
            return errno.EACCES  # Python shuts it for writing, and comes again with a pass
        if peer.kind is Kind.FOREIGN:
            self._on_refusal(peer.name, caller.thread, client)
        elif only_aims:  # whoever takes the port later would get what is written
            self._on_precaution(peer.name, client)
        else:  # a rank that is early tries again. By then the kernel might find a stranger there
            return errno.ECONNREFUSED
        return errno.EACCES


def _addresses(call: Call, caller: Caller) -> set[bytes]:
    """Each `sockaddr` that the call names."""
    places: Iterable[tuple[int, ...]]
    if call.name in ("connect", "sendto"):
        places = [call.arguments[1:3] if call.name == "connect" else call.arguments[4:6]]
    else:
        count = min(call.arguments[2] & 0xFFFFFFFF, _MOST_MESSAGES) if call.name == "sendmmsg" else 1
        size = count * _MESSAGE.size
        places = _MESSAGE.iter_unpack(caller.read(call.arguments[1], size).ljust(size, b"\0"))
    return {caller.read(pointer, min(size & 0xFFFFFFFF, LONGEST_ADDRESS)) for pointer, size in places if pointer}


def _is_judged(caller: Caller, libraries: list[str], *, is_held: bool) -> bool:
    """Another Python has the same libraries, and none of our checks around them."""
    suspects = libraries if libraries and native.TRANSPORTS.match(libraries[0]) else libraries[:1]
    return any(_NAME_SERVICES.match(path) or (is_held and _only_reads(caller, path)) for path in suspects)


def _only_reads(caller: Caller, library: str) -> bool:
    if native.TENSORFLOW.match(library):
        is_inside = partial(caller.is_inside, library)
        return is_inside(native.TENSORFLOW_REQUEST) and not is_inside(native.TENSORFLOW_WRITES)
    return native.JUDGED_LIBRARIES.match(library) is not None


def _package_of(library: str) -> str:
    installed = re.search(r"-packages/([^/]+)", library)
    return re.split(r"[.-]", installed[1] if installed else os.path.basename(library))[0].lstrip("_")
