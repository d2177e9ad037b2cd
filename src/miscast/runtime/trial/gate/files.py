"""What native code and other programs do to a real file by its name: outputs go to the shadow, and the rest fails."""

import errno
import os
import posix
from collections.abc import Callable

from miscast.runtime.shadow.view import SHARED_MEMORY, lies_in
from miscast.runtime.trial.gate.callers import Caller
from miscast.runtime.trial.gate.held import METADATA
from miscast.runtime.trial.gate.seccomp import Call
from miscast.runtime.trial.terms import Terms

_NO_FOLLOW = 0x100


class Files:
    def __init__(self, terms: Terms, unchecked: Callable[[str], None]) -> None:
        self._shadow, self._unchecked = terms.shadow(), unchecked
        self._writable = (terms.folder, *terms.caches, "/dev", "/proc")

    def judge_metadata(self, call: Call, caller: Caller) -> int:
        """The call's error, or 0."""
        *positions, follows = METADATA[call.name]
        folder, pointer, flags = (None if each is None else call.arguments[each] for each in positions)
        name = caller.text(pointer or 0)
        path = caller.absolute(name, folder) if name or folder is None else caller.entry(folder)
        follows = not name or (follows and not (flags or 0) & _NO_FOLLOW)
        try:
            descriptor = posix.open(path, vars(os)["O_PATH"] | (0 if follows else os.O_NOFOLLOW))
        except OSError as error:
            return error.errno or errno.EACCES
        try:
            target, links = posix.readlink(f"/proc/self/fd/{descriptor}"), posix.fstat(descriptor).st_nlink
        finally:
            posix.close(descriptor)
        if not (target.startswith("/") and links) or self._is_writable(target):  # a pipe has no name to protect
            return 0
        what = "size" if call.name == "truncate" else "mode, owner or times"
        self._unchecked(f"the trial refused a change to the {what} of {target}")
        return errno.EACCES

    def real_output(self, call: Call, caller: Caller) -> str | None:
        """The path that an `open` names, if Landlock would refuse it."""
        folder = call.arguments[0] if call.name == "openat" else None
        path = caller.absolute(caller.text(call.arguments[0 if folder is None else 1]), folder)
        is_device = path.startswith(("/dev/", "/proc/")) and not lies_in(path, SHARED_MEMORY)  # ours are not its
        return None if is_device or self._is_writable(os.path.realpath(path)) else path

    def open_in_shadow(self, path: str, flags: int, mode: int) -> int | None:
        """It may wait for the shadow's lock, whose holder may be waiting at the gate."""
        place = self._shadow.locate(path)
        replaces = not (place.is_own or flags & os.O_APPEND) and os.path.isfile(place.path)
        own = self._shadow.for_writing(path, keep=not flags & os.O_TRUNC)
        if not lies_in(own, self._shadow.root) or (os.path.exists(own) and not os.path.isfile(own)):
            return None
        if replaces and not lies_in(path, self._shadow.root):
            self._unchecked(f"native code rewrote {place.name} in the shadow, and by that path reads the real file")
        return posix.open(own, flags, mode)

    def _is_writable(self, path: str) -> bool:
        return any(lies_in(path, folder) for folder in self._writable)
