"""Ranges of the user's source, and edits to them."""

from dataclasses import dataclass, field


@dataclass(frozen=True, order=True)
class Span:
    """A range in a file, by absolute path. Numbers start at 1, columns count characters, and the end is exclusive."""

    file: str
    line: int
    column: int
    end_line: int
    end_column: int
    function: str = field(default="", compare=False)

    @property
    def start(self) -> tuple[int, int]:
        return self.line, self.column

    @property
    def end(self) -> tuple[int, int]:
        return self.end_line, self.end_column

    def covers(self, other: "Span") -> bool:
        return self.file == other.file and self.start <= other.start and other.end <= self.end


@dataclass(frozen=True, order=True)
class Edit:
    """Replaces a span with text. An empty span inserts. Line breaks in the text are always `\\n`."""

    span: Span
    text: str
