"""Applies range edits to source text, and maps positions in the result back to the original."""

import io
import re
import tokenize
import warnings
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

from miscast.model.places import Edit, Span

_LINE_BREAK = re.compile(r"\r\n|\r|\n")  # what Python's tokenizer counts; `splitlines` also breaks at a form feed


class EditError(Exception):
    """The edits cannot be made. The message says why."""


@dataclass(frozen=True, order=True)
class Change:
    """Replaces the characters from `start` up to `end`."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class EditedText:
    """A text and the changes made to it so far, which are kept in the original's offsets, in order and apart."""

    original: str
    changes: tuple[Change, ...] = ()

    @property
    def text(self) -> str:
        return _splice(self.original, self.changes)

    def edited(self, edits: Iterable[Edit]) -> "EditedText":
        """Make more edits, whose spans refer to the current text. Identical edits count once."""
        text = self.text
        changes = sorted({_change(text, edit) for edit in edits})
        if any(later.start < earlier.end for earlier, later in pairwise(changes)):
            raise EditError("the edits overlap")
        result = self
        for change in reversed(changes):
            result = result._with(change)
        return result

    def original_span(self, span: Span) -> Span:
        """Where a span of the current text was. An end inside new text moves out to the edge of what that replaced."""
        text = self.text
        start = self._original_offset(offset_of(text, span.line, span.column), is_end=False)
        end = self._original_offset(offset_of(text, span.end_line, span.end_column), is_end=True)
        return replace(span_between(self.original, span.file, start, max(start, end)), function=span.function)

    def as_edits(self, file: str) -> tuple[Edit, ...]:
        return tuple(
            Edit(span_between(self.original, file, change.start, change.end), _LINE_BREAK.sub("\n", change.text))
            for change in self.changes
        )

    def new_spans(self, file: str) -> list[Span]:
        """Where each change's text lies in the current text."""
        return [span_between(self.text, file, start, end) for start, end, _ in self._extents()]

    def first_new_lines(self) -> list[int]:
        """For each change, the line of the current text on which its first visible character lies."""
        starts = _line_starts(self.text)
        blanks = ((start, len(change.text) - len(change.text.lstrip())) for start, _, change in self._extents())
        return [bisect_right(starts, start + blank) for start, blank in blanks]

    def _extents(self) -> list[tuple[int, int, Change]]:
        """Where each change's text lies in the current text."""
        extents, shift = [], 0
        for change in self.changes:
            extents.append((change.start + shift, change.start + shift + len(change.text), change))
            shift += len(change.text) - (change.end - change.start)
        return extents

    def _original_offset(self, offset: int, *, is_end: bool) -> int:
        shift = 0
        for start, end, change in self._extents():
            if offset < start or (offset == start and (is_end or start < end)):
                break
            if offset < end:
                return change.end if is_end else change.start
            shift = end - change.end
        return offset - shift

    def _with(self, new: Change) -> "EditedText":
        """`new` is in current offsets. It absorbs the earlier changes that it touches."""
        extents = self._extents()
        before = [extent for extent in extents if extent[1] < new.start]
        after = [extent for extent in extents if extent[0] > new.end]
        touched = extents[len(before) : len(extents) - len(after)]
        start = min([new.start, *(extent[0] for extent in touched)])
        end = max([new.end, *(extent[1] for extent in touched)])
        shifts = [0, *(extent[1] - extent[2].end for extent in extents)]
        text = self.text
        merged = Change(
            start - shifts[len(before)],
            end - shifts[len(before) + len(touched)],
            text[start : new.start] + new.text + text[new.end : end],
        )
        middle = [] if self.original[merged.start : merged.end] == merged.text else [merged]
        return replace(self, changes=(*(extent[2] for extent in before), *middle, *(extent[2] for extent in after)))


def touch(first: Span, second: Span) -> bool:
    """Whether two spans of one file overlap or meet."""
    return first.file == second.file and first.start <= second.end and second.start <= first.end


def offset_of(text: str, line: int, column: int) -> int:
    """A position past the end of its line, or of the text, is taken as that end."""
    starts = _line_starts(text)
    if line > len(starts):
        return len(text)
    start = starts[max(line, 1) - 1]
    line_break = _LINE_BREAK.search(text, start)
    return min(start + max(column, 1) - 1, line_break.start() if line_break else len(text))


def span_between(text: str, file: str, start: int, end: int) -> Span:
    starts = _line_starts(text)
    line, end_line = bisect_right(starts, start), bisect_right(starts, end)
    return Span(file, line, start - starts[line - 1] + 1, end_line, end - starts[end_line - 1] + 1)


def decode(content: bytes) -> tuple[str, str]:
    """The text of a source file with its line endings as they are, and the encoding that gives the bytes back."""
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(content).readline)
        text = content.decode(encoding)
    except (SyntaxError, UnicodeError) as error:
        raise EditError(f"the file cannot be decoded: {error}") from None
    if text.encode(encoding) != content:
        raise EditError(f"the file would not survive being written as {encoding}")
    return text, encoding


def encode(text: str, encoding: str, path: str) -> bytes:
    """The bytes of an edited file, which must be valid Python."""
    try:
        content = text.encode(encoding)
        with warnings.catch_warnings(action="ignore"):
            compile(content, path, "exec", dont_inherit=True)
    except UnicodeError:
        raise EditError(f"the edit cannot be written in the file's encoding, {encoding}") from None
    except (SyntaxError, ValueError):
        raise EditError("the result does not parse") from None
    return content


@lru_cache(maxsize=16)
def _line_starts(text: str) -> list[int]:
    return [0, *(match.end() for match in _LINE_BREAK.finditer(text))]


def _change(text: str, edit: Edit) -> Change:
    span = edit.span
    start, end = offset_of(text, span.line, span.column), offset_of(text, span.end_line, span.end_column)
    lines = len(_line_starts(text))
    if end < start or span.end_line > lines + 1:
        raise EditError("the edit lies outside the file")
    line_break = _LINE_BREAK.search(text, start) or _LINE_BREAK.search(text)
    # A line can be added after a last line that has no line break.
    new = "\n" + edit.text if span.line > lines and start > _line_starts(text)[-1] else edit.text
    return Change(start, end, new.replace("\n", line_break.group() if line_break else "\n"))


def _splice(text: str, changes: Iterable[Change]) -> str:
    pieces, position = [], 0
    for change in changes:
        pieces += [text[position : change.start], change.text]
        position = change.end
    return "".join([*pieces, text[position:]])
