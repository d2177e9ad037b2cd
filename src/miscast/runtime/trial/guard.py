"""Has the kernel refuse the writes that escape the shadow, and the connections that nothing has judged."""

import sys
from contextlib import suppress

from miscast.runtime.records import marks
from miscast.runtime.shadow.view import SHARED_MEMORY
from miscast.runtime.trial import landlock, seatbelt, shared_memory
from miscast.runtime.trial.gate.handover import Handover
from miscast.runtime.trial.terms import Terms

_NO_GUARD = (
    "this system has no kernel guard (Landlock, or the sandbox of macOS), so native code and other programs "
    "could change real files during the trial"
)
_OLD_GUARD = "before Linux 6.2 the kernel's guard lets native code and other programs truncate real files in a trial"
_OPEN_MEMORY = (
    f"the kernel could not guard the files in {SHARED_MEMORY}, so native code and other programs "
    "could change those during the trial"
)
_NO_GATE = (
    "this system does not let a trial answer system calls (seccomp notification), so native code and other programs "
    "could change a real file's mode, owner or times"
)
_OPEN_NETWORK = " and use the network, and any code could reach a server on this machine"
OPEN_NETWORK_ON_MACOS = "On macOS a trial cannot keep native code and other programs off the network."


def raise_guard(terms: Terms, handover: Handover) -> list[str]:
    """For the program's first process, before it has any thread. Returns what the user must know of the gaps."""
    gaps = _guard_writes(terms)
    if handover.hold_calls(terms):
        marks.leave(terms.folder, marks.GATE)
    elif sys.platform == "linux":
        gaps.append(_NO_GATE + _OPEN_NETWORK * (not terms.allow_uploads))
    return gaps


def _guard_writes(terms: Terms) -> list[str]:
    folders = [terms.folder, *terms.caches]
    with suppress(OSError, AttributeError):
        if sys.platform == "darwin":
            seatbelt.allow_writes_only_in([*folders, "/dev"])
            return []
        if sys.platform == "linux" and (version := landlock.version()):
            gaps = [] if shared_memory.protect_data() else [_OPEN_MEMORY]
            streams = ["/proc/self/fd/1", "/proc/self/fd/2"]  # /dev/stdout may lead to the user's log
            landlock.allow_writes_only_in(folders, ["/dev", "/proc", *streams], SHARED_MEMORY)
            return gaps + [_OLD_GUARD] * (version < landlock.TRUNCATION_VERSION)
    return [_NO_GUARD]
