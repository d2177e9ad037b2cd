"""Prepares the shadow for a program that is not Python, from the paths that its command line names."""

import os
import posix
import re
import shlex
import stat
from contextlib import suppress

from miscast.runtime.shadow.tree import LARGE_FOLDER, Shadow
from miscast.runtime.shadow.view import ABSENT, Place, peek

_COPIED_BYTES = 256 << 20  # for one command. It may only read them, so a larger file stays a stand-in
_SCRIPT_BYTES = 64 << 10
_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh"})
_WORD = re.compile(r"""'[^']*'|"[^"]*"|[^\s'"=<>|;&()`]+""")
_PATTERN = re.compile(r"[*?\[{$]")
# What a command reads from these stays as it is spelled: they hold programs, and no outputs.
_SYSTEM = tuple(f"/{name}/" for name in ("bin", "etc", "lib", "lib64", "sbin", "usr/bin", "usr/include", "usr/lib"))


class Preparation:
    def __init__(self, shadow: Shadow, folder: str) -> None:
        """`folder` is where the command starts."""
        self._shadow, self._folder = shadow, folder
        self._room = _COPIED_BYTES

    def command(self, words: list[str]) -> list[str]:
        """With each absolute path led into the shadow."""
        program, *arguments = words
        if os.path.basename(program) in _SHELLS and (flag := _command_flag(arguments)) is not None:
            arguments[flag + 1] = _WORD.sub(self._shell_word, arguments[flag + 1])
            return [program, *arguments]
        return [self._program(program), *map(self._argument, arguments)]

    def _program(self, word: str) -> str:
        if "/" not in word:
            return word
        place = self._shadow.locate(os.path.join(self._folder, word))
        self._read_script(place)
        return place.path if word.startswith("/") and place.path != place.name else word

    def _argument(self, word: str) -> str:
        option, equals, value = word.partition("=")
        return option + equals + self._path(value) if equals and "/" not in option else self._path(word)

    def _shell_word(self, match: re.Match[str]) -> str:
        word, before = match[0], match.string[: match.start()]
        quote = word[0] if word[0] in "'\"" else ""
        text = word.strip(quote)
        if not before.strip() or before.rstrip()[-1] in ";|&(":
            path = self._program(text)
        elif before[-1] in "'\")`}":  # it continues a word, as in "$HOME"/runs
            path = text
        else:
            path = self._path(text if quote else os.path.expanduser(text))
        if path == text:
            return word
        root = self._shadow.root
        return shlex.quote(root) + quote + path.removeprefix(root) + quote if path.startswith(root) else word

    def _path(self, word: str) -> str:
        if not word or word.startswith(("-", *_SYSTEM)) or "\n" in word:
            return word
        with suppress(OSError, ValueError):
            if self._prepare(word) and word.startswith("/"):
                return self._shadow.root + self._shadow.unshadowed(word)
        return word

    def _prepare(self, word: str) -> bool:
        """Returns whether the word can be taken for a path that the shadow holds."""
        shadow = self._shadow
        pattern = _PATTERN.search(word)
        path = os.path.join(self._folder, os.path.dirname(word[: pattern.start()]) if pattern else word)
        place = shadow.locate(path)
        nearest = place
        while peek(nearest.path) == ABSENT:
            nearest = shadow.locate(os.path.dirname(nearest.name))
        if place.is_exempt or nearest.name == "/" or (nearest != place and "/" not in word):
            return False
        if stat.S_ISDIR(posix.stat(nearest.path).st_mode):
            shadow.mirror(nearest.name, fill_large=True)
            shadow.fill(nearest.name)
            files = shadow.open_up(place.name, LARGE_FOLDER) if nearest == place else []
            shadow.fill_under(place.name)
        else:
            shadow.mirror(os.path.dirname(nearest.name), fill_large=not word.startswith("/"))
            files = [nearest]
            self._read_script(nearest)
        for file in files:
            self._copy(file)
        shadow.lead_to(path)
        return True

    def _copy(self, file: Place) -> None:
        size = posix.stat(file.path).st_size
        if not file.is_own and size <= self._room:
            self._room -= size
            with suppress(OSError):
                self._shadow.for_writing(file.name, keep=True)

    def _read_script(self, file: Place) -> None:
        """A script's own text cannot be changed, but what it names by a relative path can be made ready."""
        if file.name.endswith((".sh", ".bash")) and self._room > 0:
            with suppress(OSError), open(file.name, encoding="utf-8", errors="surrogateescape") as script:
                for word in {word.strip("'\"") for word in _WORD.findall(script.read(_SCRIPT_BYTES))}:
                    if not word.startswith("/") and not word.endswith((".sh", ".bash")):
                        self._path(word)


def _command_flag(arguments: list[str]) -> int | None:
    """The index of a shell's `-c`."""
    return next((index for index, word in enumerate(arguments[:-1]) if re.fullmatch(r"-[a-z]*c", word)), None)


def simple_words(words: list[str]) -> list[str]:
    """The command that a shell is asked to run, if that is all that it is asked. Otherwise the words as they are."""
    if os.path.basename(words[0]) in _SHELLS and (flag := _command_flag(words[1:])) is not None:
        line = re.sub(r"\d?>&\d", "", words[flag + 2])
        with suppress(ValueError):
            if not re.search(r"[;|&`\n]|\$\(", line):
                inner = shlex.split(line)
                while inner and re.match(r"\w+=", inner[0]):
                    del inner[0]
                return inner or words
    return words
