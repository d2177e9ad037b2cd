"""Has the kernel refuse the writes that escape the shadow."""

import os
import sys
from contextlib import suppress

from miscast.runtime.shadow.view import SHARED_MEMORY
from miscast.runtime.trial import landlock, seatbelt, shared_memory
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


def raise_guard(terms: Terms) -> list[str]:
    """For the program's first process, before it has any thread. Returns what the user must know of the gaps."""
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


def can_cut_network() -> bool:
    return os.uname().sysname == "Linux" and landlock.version() >= landlock.NETWORK_VERSION
