"""Turns a cell into plain Python, line for line. Code that is Python already keeps its columns too."""

import ast
import re
from dataclasses import dataclass, field

from miscast.source.files import parsed

LINE_BREAK = re.compile(r"\r\n|\r|\n")

SHELL_MAGICS = {"shell": "bash", "bash": "bash", "sh": "sh"}  # with the program of each

_HOLD_PYTHON = frozenset({"capture", "prun", "time", "timeit"})
_FOR_THE_FRONT_END = re.compile(
    r"(aimport|autoreload|autosave|config|debug|matplotlib|miscast|pdb|tensorboard|tensorflow_version|xmode)\b"
    r"|(re|un)?load_ext\s+(autoreload|google\.colab|miscast|tensorboard)\b"
)
_INSTALLS = re.compile(
    r"\b(pip[\d.]*|conda|(micro)?mamba|apt(-get)?)\s+(-\S+\s+)*((un)?install|update|upgrade|remove)\b"
)
_SHELL_LINE = re.compile(r"^(?![ \t]*#)(\\\n|.)+", re.MULTILINE)
_TIMER = re.compile(r"%%?(time(it)?|prun)\b(\s+(-[nrplsTD]\s*[\w.]+|-[a-z]\b|--[\w-]+))*\s*")
_COMMAND = re.compile(r"(?P<indent>\s*)(?P<target>[\w.,*\[\]() \t]+=\s*)?(?P<escape>!!?(?!=)|%(?=[^\W\d]))(?P<rest>.*)")
_HELP = re.compile(r"(\s*)(\?.*|%{0,2}[\w.*\[\]-]+\?\??\s*)")
# In a cell of one line these need no `%`, unless a variable has the name.
_BARE = re.compile(
    r"(cat|cd|conda|cp|env|load_ext|ls|matplotlib|mkdir|mv|pip|pwd|rm|rmdir|run|whos?)"
    r"(\s+(?![\s(,:]|[-+*/|&%@^<>]*=).*)?"
)
_TOKEN = re.compile(
    r"#[^\n]*"
    r"|(\"\"\"|\'\'\')(?:\\.|(?!\1)[^\\])*\1"
    r"|([\"'])(?:\\.|(?!\2)[^\\\n])*\2"
    r"|\\\n|[][(){}\n]",
    re.DOTALL,
)


@dataclass
class Translation:
    lines: list[str]
    commands: list[str] = field(default_factory=list)  # what is left to IPython, as it was written
    installs: list[str] = field(default_factory=list)  # commands that would install packages, and are left out
    capture: str | None = None  # the arguments of `%%capture`
    writes: str | None = None  # the file of `%%writefile`

    @property
    def heading(self) -> str:
        """A line to put before the others. IPython allows a whole cell to be indented."""
        return "if 1:" if any(self.lines[first][0] in " \t" for first in _filled(self.lines)[:1]) else ""

    def parse(self) -> ast.Module | None:
        """The heading is line 1."""
        return parsed("\n".join([self.heading, *self.lines]))

    def joinable(self) -> list[str]:
        """The heading and the lines, or blanks for a cell that would keep the others from being parsed."""
        return [self.heading, *self.lines] if self.parse() else [""] * (len(self.lines) + 1)


def translate(source: str) -> Translation:
    result = Translation(LINE_BREAK.split(source))
    lines = result.lines
    for index in _filled(lines):  # Colab puts a cell's title, which is a comment, above its magic
        if not lines[index].lstrip().startswith("%%"):
            break
        if not _translate_cell_magic(result, index):
            return result
    filled = _filled(lines)
    if len(filled) == 1 and (bare := _BARE.fullmatch(lines[filled[0]].strip())):
        lines[filled[0]] = f"if {bare[1]!r} not in globals(): {_call(result, '%', bare[0])}"
    elif not result.parse():
        index = 0
        while index < len(lines):
            _translate_line(result, index)
            index = _after_statement(lines, index)
    return result


def _filled(lines: list[str]) -> list[int]:
    return [index for index, line in enumerate(lines) if line.strip()[:1] not in ("", "#")]


def _translate_cell_magic(result: Translation, index: int) -> bool:
    """Returns whether the rest of the cell is Python."""
    lines = result.lines
    line = lines[index].strip()
    name, _, arguments = line[2:].partition(" ")
    if name in _HOLD_PYTHON:
        timer = _TIMER.match(line)
        lines[index] = _without_timer(line, timer) if timer and timer.end() < len(line) else ""
        result.capture = arguments if name == "capture" else result.capture
        return True
    if name in ("writefile", "file"):
        result.writes = re.sub(r"(^|\s)(-a|--append)\b", "", arguments).strip(" '\"")
    body = "\n".join(lines[index + 1 :]).removesuffix("\n") + "\n"
    if name in SHELL_MAGICS:
        body = _SHELL_LINE.sub(lambda command: _unless_install(result, command[0]), body)
    lines[index:] = [""] * (len(lines) - index)
    if not name.endswith("?"):
        result.commands.append(f"{line}\n{body}")
        lines[index] = f"get_ipython().run_cell_magic({name!r}, {arguments!r}, {body!r})"
    return False


def _unless_install(result: Translation, command: str) -> str:
    if not _INSTALLS.search(command):
        return command
    result.installs.append(command.strip())
    return ":"


def _translate_line(result: Translation, index: int) -> None:
    lines = result.lines
    if asked := _HELP.fullmatch(lines[index]):
        lines[index] = asked[1] + "pass"
    elif command := _COMMAND.fullmatch(lines[index]):
        indent, target, escape, rest = command["indent"], command["target"] or "", command["escape"], command["rest"]
        timer = _TIMER.match(escape + rest)
        if timer and not target:
            lines[index] = indent + _without_timer(escape + rest, timer)
        elif timer and timer[1] == "time":
            lines[index] = indent + target + " " * timer.end() + (escape + rest)[timer.end() :]
        else:
            last = index
            while rest.endswith("\\") and last + 1 < len(lines):
                last += 1
                rest, lines[last] = f"{rest[:-1]} {lines[last]}", ""
            lines[index] = indent + target + _call(result, "!!" if target and escape == "!" else escape, rest.strip())


def _without_timer(line: str, timer: re.Match[str]) -> str:
    statement = line[timer.end() :]
    return (
        "if 1:".ljust(timer.end()) + statement if parsed(f"if 1: {statement}") or statement.endswith("\\") else "pass"
    )


def _call(result: Translation, escape: str, command: str) -> str:
    if _INSTALLS.search(command):
        result.installs.append(command)
        return "[]"
    if escape == "%" and _FOR_THE_FRONT_END.match(command):
        return "None"
    result.commands.append(escape + command)
    if escape == "%":
        name, _, arguments = command.partition(" ")
        return f"get_ipython().run_line_magic({name!r}, {arguments!r})"
    return f"get_ipython().{'system' if escape == '!' else 'getoutput'}({command!r})"


def _after_statement(lines: list[str], index: int) -> int:
    """The first line after `index` that is outside every bracket and string. `tokenize` would reject the magics."""
    text, depth = "\n".join(lines[index:]), 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
        if token[0] == "\n" and depth <= 0:
            return index + text.count("\n", 0, token.end())
    return len(lines)
