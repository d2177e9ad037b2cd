"""A connection goes on if a judged client opens it, or if it stays inside the trial. Any other is refused."""

import errno
import os
import re
from collections.abc import Callable

from miscast.runtime.trial.gate import visitors
from miscast.runtime.trial.gate.callers import Caller
from miscast.runtime.trial.gate.peers import Kind, Peers
from miscast.runtime.trial.gate.seccomp import Call
from miscast.runtime.uploads import passes
from miscast.runtime.uploads.native import JUDGED_LIBRARIES, TRANSPORTS

_LONGEST_ADDRESS = 128
_NAME_SERVICES = re.compile(r".*/lib(nss_|resolv)")


class Network:
    def __init__(
        self, folder: str, on_refusal: Callable[[str, str | None], None], unchecked: Callable[[str], None]
    ) -> None:
        """`on_refusal` takes the peer and the client, which is None if that will report it with its line."""
        self._folder, self._on_refusal, self._peers = folder, on_refusal, Peers(folder)
        self._unchecked = unchecked

    def judge(self, call: Call, caller: Caller) -> int:
        """The call's error, or 0."""
        descriptor = call.arguments[0]
        if call.name.startswith("accept"):
            return visitors.judge(caller, descriptor, self._peers, self._unchecked)
        if call.name in ("bind", "listen") or passes.has(self._folder, passes.JUDGED, caller.thread):
            self._peers.note_own(caller, descriptor)
            return 0
        sends = call.name == "sendto"
        pointer, size = call.arguments[4:6] if sends else call.arguments[1:3]
        address = caller.read(pointer, min(size & 0xFFFFFFFF, _LONGEST_ADDRESS))
        peer = self._peers.at(caller, descriptor, address)
        if peer.kind is Kind.HARMLESS:
            return 0
        # Connecting a UDP socket sends nothing, and tells a program its own address. But only Python's sends are held.
        if peer.is_datagram and not sends and caller.has_mapped(passes.badge(self._folder)):
            return 0
        client = None
        if not passes.has(self._folder, passes.REPORTS_ITSELF, caller.thread):
            libraries, is_held = caller.libraries(), caller.has_mapped(passes.badge(self._folder))
            if _is_judged(libraries, is_held=is_held):
                return 0
            client = _package_of(libraries[0]) if libraries and is_held else caller.program()
        if peer.kind is Kind.NOBODY:  # a rank that is early tries again. By then the kernel might find a stranger there
            return errno.ECONNREFUSED
        self._on_refusal(peer.name, client)
        return errno.EACCES


def _is_judged(libraries: list[str], *, is_held: bool) -> bool:
    """Another Python has the same libraries, and none of our checks around them."""
    suspects = libraries if libraries and TRANSPORTS.match(libraries[0]) else libraries[:1]
    return any(_NAME_SERVICES.match(path) or (is_held and JUDGED_LIBRARIES.match(path)) for path in suspects)


def _package_of(library: str) -> str:
    installed = re.search(r"-packages/([^/]+)", library)
    return re.split(r"[.-]", installed[1] if installed else os.path.basename(library))[0].lstrip("_")
