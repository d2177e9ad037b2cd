"""What /proc tells of a thread whose call is held."""

import errno
import os
import posix
import re
import time
from bisect import bisect
from contextlib import suppress
from functools import cached_property
from io import FileIO
from itertools import takewhile

from miscast.runtime.trial.gate import seccomp, symbols

_CURRENT_FOLDER = -100
_MOST_LOOKS = 3_000
_SLEEPS = ("nanosleep", "clock_nanosleep")
_LONGEST_PATH, _STACK_BYTES, _STATUS_BYTES = 4096, 1 << 16, 1 << 14
# Their addresses lie among the frames of any caller.
_RUNTIME = re.compile(r"(ld-|ld\.|lib(c|pthread|stdc\+\+|c\+\+|gcc_s|python[\d.]*\w?)[.-]|python[\d.]*\w?$)")
_C_LIBRARY = re.compile(r".*/libc[.-][^/]*$")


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

    def write(self, address: int, content: bytes) -> None:
        descriptor = posix.open(f"{self.folder}/mem", os.O_WRONLY)
        try:
            posix.pwrite(descriptor, content, address)
        finally:
            posix.close(descriptor)

    def text(self, address: int) -> str:
        return os.fsdecode(self.read(address, _LONGEST_PATH).partition(b"\0")[0]) if address else ""

    def entry(self, descriptor: int) -> str:
        """The link in /proc to what a descriptor of its own stands for."""
        number = (descriptor + (1 << 31)) % (1 << 32) - (1 << 31)
        return f"{self.folder}/cwd" if number == _CURRENT_FOLDER else f"{self.folder}/fd/{number}"

    def inode(self, descriptor: int) -> str:
        """Of a socket, as the tables have it."""
        return posix.readlink(self.entry(descriptor)).removeprefix("socket:[").removesuffix("]")

    def protocol(self, descriptor: int) -> str:
        """Such as TCPv6 or UNIX-STREAM. Nothing for what is no socket."""
        try:
            return os.fsdecode(vars(posix)["getxattr"](self.entry(descriptor), "system.sockprotoname"))
        except OSError as error:
            if error.errno in (errno.ENOTSUP, errno.ENODATA):
                return ""
            raise

    def is_blocking(self, descriptor: int) -> bool:
        flags = next(line for line in self._lines(f"fdinfo/{descriptor & 0xFFFFFFFF}") if line.startswith("flags:"))
        return not int(flags.split()[1], 8) & os.O_NONBLOCK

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

    def has_variable(self, name: str) -> bool:
        with FileIO(f"{self.folder}/environ") as file:
            return os.fsencode(f"\0{name}=") in b"\0" + file.readall()

    def process(self) -> int:
        return int(self._status("Tgid")[0])

    def parent(self) -> int:
        return int(self._status("PPid")[0])

    def has_a_signal(self) -> bool:
        own, shared, blocked = (int(mask, 16) for mask in self._status("SigPnd", "ShdPnd", "SigBlk"))
        return bool((own | shared) & ~blocked)

    def sleeps(self) -> bool:
        """For any thread, held or not."""
        with suppress(OSError, ValueError):
            return int("".join(self._lines("syscall")).partition(" ")[0]) in map(seccomp.number_of, _SLEEPS)
        return False

    def program(self) -> str:
        return os.path.basename(posix.readlink(f"{self.folder}/exe"))

    def libraries(self) -> list[str]:
        """The files whose code is on its stack, innermost first, without C's and Python's own.

        The first is the caller of the C library. Further up, some are left over from earlier calls.
        """
        paths = dict.fromkeys(path for path, _ in self._returns)
        return [path for path in paths if not _RUNTIME.match(os.path.basename(path))]

    def is_inside(self, library: str, function: bytes) -> bool:
        """`function` is a pattern for names that the library exports. This too may be left over."""
        spans = symbols.functions(library, function)
        return any(address in span for path, address in self._returns if path == library for span in spans)

    def is_resolving(self) -> bool:
        """Whether it is `getaddrinfo` that makes the call."""
        innermost = takewhile(lambda place: _C_LIBRARY.match(place[0]), self._returns)
        return any(address in span for path, address in innermost for span in symbols.functions(path, b"getaddrinfo"))

    @cached_property
    def _returns(self) -> list[tuple[str, int]]:
        """Each word of its stack that points at code, as a file and an address in it. Few keep frame pointers."""
        code, bases = [], {}
        for span, access, offset, *_, path in self._maps:
            start, end = (int(each, 16) for each in span.split("-"))
            if not int(offset, 16):
                bases[path] = start
            if "x" in access and path[0] == "/":
                code.append((start, end, path, bases.get(path, start)))
        returns = []
        for word in dict.fromkeys(memoryview(self.read(self._stack_pointer(), _STACK_BYTES)).cast("Q")):
            start, end, path, base = code[bisect(code, (word + 1,)) - 1]
            if start <= word < end:
                returns.append((path, word - base))
        return returns

    def _status(self, *names: str) -> list[str]:
        with FileIO(f"{self.folder}/status") as file:
            text = os.fsdecode(file.read(_STATUS_BYTES))
        return [text.partition(f"\n{name}:")[2].partition("\n")[0] for name in names]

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
