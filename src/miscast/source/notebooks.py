"""A saved notebook: its code cells as one text, and the file again once that text has been edited."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from miscast.source import cells, json_text
from miscast.source.edits import EditError
from miscast.source.magics import LINE_BREAK, Translation, translate

_HEADING = "\0\n"  # no source that Python accepts holds a null


class NotebookError(Exception):
    """The file is no notebook that can be run. The message says why."""


@dataclass(frozen=True)
class CodeCell:
    number: int  # from 1, among cells of every type
    source: str
    tags: tuple[object, ...]

    @cached_property
    def python(self) -> Translation:
        return translate(self.source)

    @property
    def line_break(self) -> str:
        found = LINE_BREAK.search(self.source)
        return found[0] if found else "\n"

    def publish(self, path: str) -> cells.Cell:
        """Add the cell to the joined source of the notebook at `path`."""
        if self.python.writes:
            cells.WRITERS[os.path.basename(self.python.writes)] = self.number
        name = f"{path}:cell {self.number}"
        return cells.append(path, name, self.number, LINE_BREAK.split(self.source), self.python.joinable())


class Notebook:
    def __init__(self, content: bytes) -> None:
        self._content = content
        try:
            document = json.loads(content)
        except UnicodeError:
            raise NotebookError("it is not UTF-8 text") from None
        except json.JSONDecodeError as error:
            raise NotebookError(_why_not_json(error.doc, error)) from None
        except (ValueError, RecursionError) as error:
            raise NotebookError(f"it is not valid JSON ({error})") from None
        if _field(document, "worksheets") is not None:
            raise NotebookError("it has the format of before 2015; `jupyter nbconvert --to notebook` updates it")
        if not isinstance(_field(document, "cells"), list):
            raise NotebookError("it has no list of cells")
        metadata = _field(document, "metadata")
        language = _field(metadata, "kernelspec", "language") or _field(metadata, "language_info", "name") or "python"
        if "python" not in str(language).lower():
            raise NotebookError(f"its language is {language!r}, not Python")
        every = enumerate(document["cells"], 1)
        self.cells = [_code_cell(number, cell) for number, cell in every if _is_to_run(number, cell)]

    @property
    def text(self) -> str:
        """The cells as they were written, on the lines that they have in the joined source."""
        return "".join(_HEADING + cell.source + cell.line_break for cell in self.cells)

    def with_text(self, text: str) -> bytes:
        """The file with an edited `text`, and every other byte as it was. Raises `EditError`."""
        before, *sources = text.split(_HEADING)
        if before or len(sources) != len(self.cells):
            raise EditError("the edit does not stay inside one cell")
        encoding = json.detect_encoding(self._content)
        document = self._content.decode(encoding, "surrogatepass")  # as `json.loads` did
        stored = json_text.children(document, dict(json_text.children(document, 0))["cells"])
        for cell, joined in reversed(list(zip(self.cells, sources, strict=True))):
            source = joined.removesuffix(cell.line_break)
            if source == cell.source:
                continue
            python = translate(source)
            if (python.commands, python.installs) != (cell.python.commands, cell.python.installs):
                raise EditError("the edit would change a magic or a shell command")
            if not python.parse():
                raise EditError("the result does not parse")
            start = dict(json_text.children(document, stored[cell.number - 1][1]))["source"]
            document = json_text.with_string(document, start, source)
        return document.encode(encoding, "surrogatepass")


def _field(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _tags(cell: Any) -> tuple[object, ...]:
    tags = _field(cell, "metadata", "tags")
    return tuple(tags) if isinstance(tags, list) else ()


def _is_to_run(number: int, cell: Any) -> bool:
    kind = _field(cell, "cell_type")
    if kind not in ("code", "markdown", "raw"):
        raise NotebookError(f"cell {number} has " + ("no type" if kind is None else f"the unknown type {kind!r}"))
    language = _field(cell, "metadata", "vscode", "languageId") or "python"
    if kind != "code" or "skip-execution" in _tags(cell):
        return False
    return language == "python" or _code_cell(number, cell).source.lstrip().startswith("%%")


def _code_cell(number: int, cell: dict[str, Any]) -> CodeCell:
    source = cell.get("source") or ""
    if not (isinstance(source, (str, list)) and all(isinstance(part, str) for part in source)):
        raise NotebookError(f"the source of cell {number} is not text")
    return CodeCell(number, "".join(source), _tags(cell))


def _why_not_json(text: str, error: Exception) -> str:
    if not text.strip():
        return "it is empty"
    if text.lstrip().startswith("<"):
        return "it is a web page; download the raw notebook"
    if text.startswith("version https://git-lfs"):
        return "it is a Git LFS pointer; `git lfs pull` fetches the notebook"
    if "\n<<<<<<< " in text:
        return "it has an unresolved merge conflict"
    return f"it is not valid JSON ({error})"
