"""What /proc tells of a thread whose call is held."""

import os
import posix
import re
import time
from contextlib import suppress
from functools import cached_property
from io import FileIO

_CURRENT_FOLDER = -100
_MOST_LOOKS = 3_000
_LONGEST_PATH, _STACK_BYTES = 4096, 1 << 16
# Their addresses lie among the frames of any caller.
_RUNTIME = re.compile(r"(ld-|ld\.|lib(c|pthread|stdc\+\+|c\+\+|gcc_s|python[\d.]*\w?)[.-]|python[\d.]*\w?$)")


class Caller:
    def __init__(self, thread: int) -> None:
        self.thread, self.folder = thread, f"/proc/{thread}"

    def read(self, address: int, size: int) -> bytes:
        """Fewer bytes, where its memory ends."""
        descriptor = posix.open(f"{self.folder}/mem", os.O_RDONLY)
        try:
            return posix.pread(descriptor, size, address)
        finally:
            posix.close(descriptor)

    def text(self, address: int) -> str:
        return os.fsdecode(self.read(address, _LONGEST_PATH).partition(b"\0")[0]) if address else ""

    def entry(self, descriptor: int) -> str:
        """The link in /proc to what a descriptor of its own stands for."""
        number = (descriptor + (1 << 31)) % (1 << 32) - (1 << 31)
        return f"{self.folder}/cwd" if number == _CURRENT_FOLDER else f"{self.folder}/fd/{number}"

    def absolute(self, path: str, folder: int | None = None) -> str:
        """A path that means to us what `path` means to it."""
        if path.startswith("/"):
            return re.sub(r"^/(proc/(thread-)?self|dev(?=/fd/))(?=/)", self.folder, path)
        start = posix.readlink(self.entry(_CURRENT_FOLDER if folder is None else folder))
        return os.path.join(start, path) if path else start

    def table(self, name: str) -> list[list[str]]:
        """The sockets of one protocol in its network, whoever has them."""
        with suppress(FileNotFoundError):  # a kernel without IPv6
            return [line.split(None, 7 if name == "unix" else -1) for line in self._lines(f"net/{name}")[1:]]
        return []

    def has_mapped(self, path: str) -> bool:
        return any(words[-1] == path for words in self._maps)

    def process(self) -> int:
        return next(int(line.split()[1]) for line in self._lines("status") if line.startswith("Tgid:"))

    def program(self) -> str:
        return os.path.basename(posix.readlink(f"{self.folder}/exe"))

    def libraries(self) -> list[str]:
        """The files whose code is on its stack, innermost first, without C's and Python's own.

        Few libraries keep frame pointers, so this takes each word that points at code for a return address. The first
        is the caller of the C library. Further up, some are left over from earlier calls.
        """
        code = [
            (int(words[0].partition("-")[0], 16), int(words[0].partition("-")[2], 16), words[-1])
            for words in self._maps
            if "x" in words[1] and words[-1][0] == "/" and not _RUNTIME.match(os.path.basename(words[-1]))
        ]
        stack = memoryview(self.read(self._stack_pointer(), _STACK_BYTES)).cast("Q")
        words = dict.fromkeys(word for word in stack if code and code[0][0] <= word < code[-1][1])
        return list(dict.fromkeys(path for word in words for start, end, path in code if start <= word < end))

    def _stack_pointer(self) -> int:
        for _ in range(_MOST_LOOKS):
            if len(words := "".join(self._lines("syscall")).split()) > 1:
                return int(words[-2], 16)
            time.sleep(0.001)  # it is "running", and has yet to wait
        raise ProcessLookupError  # a signal has taken it out of the call

    @cached_property
    def _maps(self) -> list[list[str]]:
        return [line.split(None, 5) for line in self._lines("maps")]

    def _lines(self, name: str) -> list[str]:
        with FileIO(f"{self.folder}/{name}") as file:
            return os.fsdecode(file.readall()).split("\n")[:-1]
