"""Prepares the shadow for a program that is not Python, from the paths that its command line names.

Such a program can tell a stand-in from a file, and prints the paths that it is given. So one that only reads is left
among the real files for as long as the trial has changed none that it names.
"""

import os
import posix
import re
import shlex
import stat
from collections.abc import Callable
from contextlib import suppress

from miscast.runtime.shadow import outputs
from miscast.runtime.shadow.shell_words import Command, commands_in, line_index
from miscast.runtime.shadow.tree import LARGE_FOLDER, Shadow
from miscast.runtime.shadow.view import ABSENT, Place, lies_in, peek

_NAMED_BYTES = 256 << 20  # copied for one command. It may only read them, so a larger file stays a stand-in
_UNNAMED_BYTES = 32 << 20
_SCRIPT_BYTES = 64 << 10
_PATTERN = re.compile(r"[*?\[{$]")
# These hold programs, and no outputs.
_SYSTEM = tuple(f"/{name}/" for name in ("bin", "etc", "lib", "lib64", "sbin", "usr/bin", "usr/include", "usr/lib"))
_READERS = "cat df du echo file find grep head ls md5sum nvidia-smi pwd readlink realpath sha256sum stat tail wc"
_GIT_READERS = "branch describe diff diff-index log ls-files remote rev-list rev-parse show status symbolic-ref"
_PLAIN_WRITERS = "cp ln mkdir mv rm touch"
_FIND_ACTIONS = ("-delete", "-exec", "-ok", "-fprint", "-fls")


class Preparation:
    def __init__(self, shadow: Shadow, folder: str, is_python: Callable[[list[str]], bool]) -> None:
        """`folder` is where the command starts."""
        self._shadow, self._folder, self._is_python = shadow, folder, is_python
        self._room = _NAMED_BYTES
        self._may_have_written = False  # earlier in a shell's line
        self._redirected: list[str] = []

    def stays_outside(self, words: list[str]) -> bool:
        """Whether the command gives its true answer among the real files."""
        if not (_only_reads(words) and os.path.isdir(self._folder) and peek(self._folder) != ABSENT):
            return False
        if os.path.basename(words[0]) == "git":
            return not self._has_changed(os.path.join(words[2] if words[1] == "-C" else "", ".git/HEAD"))
        operands = [word for word in words[1:] if os.path.lexists(self._fixed_part(word))]
        if not operands and os.path.basename(words[0]) in ("du", "find", "grep", "ls"):
            operands = [os.curdir]
        return not (self._may_have_written or any(map(self._has_changed, [*operands, *words[1:]])))

    def command(self, words: list[str]) -> list[str]:
        """With its absolute paths led into the shadow."""
        if (index := line_index(words)) is not None:
            return [*words[:index], self._line(words[index]), *words[index + 1 :]]
        program, *arguments = map(_inserted, words, self._prefixes(words))
        return [program, *["-L"] * _must_follow_links(words), *arguments]

    def variable(self, value: str) -> str:
        return self._prefix(value) + value if value.startswith("/") and ":" not in value else value

    def copy_small_files(self, commands: list[list[str]]) -> None:
        """A script or a makefile writes over files that the command line does not name."""
        if all(_only_reads(words) or words[0] in _PLAIN_WRITERS.split() for words in commands):
            return
        self._room = _UNNAMED_BYTES
        for file in self._shadow.open_up(self._shadow.locate(self._folder).name, LARGE_FOLDER // 2):
            with suppress(OSError):
                if posix.stat(file.path).st_size <= _UNNAMED_BYTES // 16:
                    self._copy(file)

    def _line(self, line: str) -> str:
        insertions = [each for command in commands_in(line) for each in self._insertions(command)]
        for position, text in sorted(insertions, reverse=True):
            if line[position : position + 1] == "=":  # the word opened with a quote, as in "--out=/path"
                position, text = position + 1, self._shadow.root
            line = line[:position] + text + line[position:]
        return line

    def _insertions(self, command: Command) -> list[tuple[int, str]]:
        root, words, texts = shlex.quote(self._shadow.root), command.words, command.texts
        found = []
        if words and texts[0] != "echo" and self.stays_outside(texts):
            found.append((words[0].start, f"""sh -c 'cd "$0" 2>/dev/null; exec "$@"' "${{PWD#{root}}}/" """))
        elif words and not self._is_python(texts):
            pairs = zip(words, self._prefixes(texts), strict=True)
            found += [(word.start + _path_start(word.text), root) for word, prefix in pairs if prefix]
            found += [(words[0].start + len(texts[0]), " -L")] * _must_follow_links(texts)
        found += [(word.start + _path_start(word.text), root) for word in command.others if self._prefix(word.text)]
        self._redirected += [os.path.normpath(self._fixed_part(word.text)) for word in command.others]
        self._may_have_written |= not (words and _only_reads(texts))
        return found

    def _prefixes(self, words: list[str]) -> list[str]:
        """What to put before the path in each word."""
        is_moved = False
        if "/" in words[0]:
            with suppress(OSError, ValueError):
                self._read_script(program := self._shadow.locate(os.path.join(self._folder, words[0])))
                is_moved = words[0].startswith("/") and program.path != program.name
        is_exact = _only_reads(words) and not self._may_have_written  # its words may be text to search for or print
        return [
            self._shadow.root * is_moved,
            *("" if is_exact and not self._has_changed(word) else self._prefix(word) for word in words[1:]),
        ]

    def _prefix(self, word: str) -> str:
        """Makes the path ready, and gives the shadow's root if that must lead it."""
        word = word[_path_start(word) :]
        if word and not word.startswith(("-", *_SYSTEM, self._shadow.root)) and "\n" not in word:
            with suppress(OSError, ValueError):
                if self._prepare(word) and word.startswith("/"):
                    return self._shadow.root
        return ""

    def _fixed_part(self, word: str) -> str:
        pattern = _PATTERN.search(word)
        return os.path.join(self._folder, os.path.dirname(word[: pattern.start()]) if pattern else word)

    def _has_changed(self, word: str) -> bool:
        path = self._fixed_part(word)
        if any(lies_in(target, os.path.normpath(path)) for target in self._redirected):
            return True
        try:
            return outputs.has_changed(self._shadow, self._shadow.locate(path))
        except (OSError, ValueError):
            return False

    def _prepare(self, word: str) -> bool:
        """Returns whether the word can be taken for a path that the shadow holds."""
        shadow, path = self._shadow, self._fixed_part(word)
        nearest = place = shadow.locate(path)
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
        if file.name.endswith((".sh", ".bash")):
            with suppress(OSError), open(file.name, encoding="utf-8", errors="surrogateescape") as script:
                commands = commands_in(script.read(_SCRIPT_BYTES))
                for word in {word.text for command in commands for word in (*command.words, *command.others)}:
                    if not word.startswith("/") and not word.endswith((".sh", ".bash")):
                        self._prefix(word)


def _path_start(word: str) -> int:
    """After the name in `--out=/path` or `OUT=/path`."""
    return match.end() if (match := re.match(r"[\w-]+=", word)) else 0


def _inserted(word: str, prefix: str) -> str:
    return word[: _path_start(word)] + prefix + word[_path_start(word) :]


def _only_reads(words: list[str]) -> bool:
    name = os.path.basename(words[0])
    if name == "git":
        return any(word in _GIT_READERS.split() for word in words[1:4])
    return name in _READERS.split() and not (name == "find" and any(word.startswith(_FIND_ACTIONS) for word in words))


def _must_follow_links(words: list[str]) -> bool:
    return os.path.basename(words[0]) == "find" and _only_reads(words) and not {"-L", "-H", "-P"} & {*words[1:2]}
