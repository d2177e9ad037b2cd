"""Enough of a shell's grammar to find the commands in a line, and the words that may be paths."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh"})
_TOKEN = re.compile(
    r"""(?P<redirect>\d*(?:>>?|<)&?|&>)|(?P<end>\$\(|[;|&()`\n])|(?P<word>(?:'[^']*'|"[^"]*"|\\.|[^\s'"<>;|&()`])+)"""
)
_KEYWORDS = frozenset({"do", "then", "else", "if", "while", "time", "exec", "nohup", "!", "{"})
_ASSIGNMENT = re.compile(r"\w+=")


class Word(NamedTuple):
    text: str  # without its quotes
    start: int = 0  # in the line


class Command(NamedTuple):
    words: list[Word]  # the program and its arguments
    others: list[Word]  # the files that it is redirected to or from, and the variables that are set for it

    @property
    def texts(self) -> list[str]:
        return [word.text for word in self.words]


def line_index(words: list[str]) -> int | None:
    """Where the line is, if the words ask a shell to run one."""
    if os.path.basename(words[0]) not in _SHELLS:
        return None
    return next((index + 1 for index, word in enumerate(words[:-1]) if re.fullmatch(r"-[a-z]*c", word)), None)


def commands_in(line: str) -> Iterator[Command]:
    command, is_redirected = Command([], []), False
    for token in _TOKEN.finditer(line + "\n"):
        if token["end"]:
            if command.words or command.others:
                yield command
            command = Command([], [])
        elif token["word"]:
            word = Word(re.sub(r"""\\(.)|['"]""", lambda match: match[1] or "", token[0]), token.start())
            if is_redirected or (not command.words and _ASSIGNMENT.match(word.text)):
                command.others.append(word)
            elif command.words or word.text not in _KEYWORDS:
                command.words.append(word)
        is_redirected = bool(token["redirect"])


def programs_of(words: list[str]) -> list[list[str]]:
    """Each command that the words run: themselves, or those of a shell's line."""
    index = line_index(words)
    return [words] if index is None else [each.texts for each in commands_in(words[index]) if each.words] or [words]
