"""The sandbox of macOS: what `sandbox-exec` applies, applied to this process."""

import ctypes
from collections.abc import Iterable


def profile(folders: Iterable[str]) -> str:
    allowed = " ".join('(subpath "{}")'.format(path.replace("\\", "\\\\").replace('"', '\\"')) for path in folders)
    return f"(version 1) (allow default) (deny file-write*) (allow file-write* {allowed})"


def allow_writes_only_in(folders: Iterable[str]) -> None:
    complaint = ctypes.c_char_p()
    text = profile(folders).encode(errors="surrogateescape")
    if ctypes.CDLL("/usr/lib/libSystem.B.dylib").sandbox_init(text, ctypes.c_uint64(0), ctypes.byref(complaint)):
        raise OSError((complaint.value or b"").decode(errors="replace"))
