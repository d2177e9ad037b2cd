"""Lines of styled text, and how they reach a terminal or a file."""

import os
from typing import TextIO

Piece = tuple[str, str]
"""Text, and the name of a `rich` style."""
Line = list[Piece]

_PLAIN_BARS = dict.fromkeys(range(ord("█"), ord("▏") + 1), "#")
_DIRECTION_MARKS = frozenset(map(chr, (*range(0x202A, 0x202F), *range(0x2066, 0x206A), 0x2028, 0x2029)))


def inert(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(ascii(char)[1:-1] if _is_control(char) else char for char in text)


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def plain(lines: list[Line]) -> str:
    return "".join("".join(inert(text) for text, _ in line).rstrip() + "\n" for line in lines)


def write(lines: list[Line], stream: TextIO) -> None:
    if not (getattr(stream, "encoding", None) or "utf").lower().startswith("utf"):
        lines = [[(text.translate(_PLAIN_BARS), style) for text, style in line] for line in lines]
    if _wants_colour(stream) and any(style for line in lines for _, style in line):
        from rich.console import Console
        from rich.text import Text

        console = Console(file=stream, force_terminal=True, soft_wrap=True)
        for line in lines:
            console.print(Text.assemble(*((inert(text), style) for text, style in line)))
    else:
        stream.write(plain(lines))
    stream.flush()


def _wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (stream.isatty() and os.environ.get("TERM") != "dumb")


def _is_control(char: str) -> bool:
    return char < " " or "\x7f" <= char <= "\x9f" or "\ud800" <= char <= "\udfff" or char in _DIRECTION_MARKS
