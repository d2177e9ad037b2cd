"""Turns down edits that would work in this run and break the code for its other callers."""

import ast
import re
from collections.abc import Sequence

from miscast.model.evidence import Evidence
from miscast.model.places import Edit, Span
from miscast.source import definitions, neighbours
from miscast.source.certainty import is_always_bound
from miscast.source.files import Code, source_file
from miscast.source.syntax import imports

_NAME = re.compile(r"(?<![\w.\"'])[A-Za-z_]\w*(?![\w=\"'])")


def are_respected_by(edits: Sequence[Edit]) -> bool:
    for edit in edits:
        statement = _statement_at(edit.span)
        if statement is None:
            continue
        modules = set(_NAME.findall(edit.text)) & imports(statement.file).keys()
        if not all(is_always_bound(name, statement) for name in modules):
            return False
        if statement.function is not None and _orphans_a_parameter(statement.function, edits):
            return False
    return True


def program_around(evidence: Evidence, place: Code) -> list[Code]:
    """All the code that may use what is defined at `place`: its file, those of the failed call, and their imports."""
    files = [place.file, *(source_file(span.file) for span in evidence.stack)]
    return [code for file in neighbours.with_imports(files) for code in file.walk()]


def _orphans_a_parameter(function: Code, edits: Sequence[Edit]) -> bool:
    """Whether the edits remove the last use of a parameter, so that what a caller passes for it would be ignored."""
    written = {name for edit in edits for name in _NAME.findall(edit.text)}
    for name in set(definitions.parameter_names(function)) - written - {"self", "cls"}:
        reads = [each.span for each in function.walk() if isinstance(each.node, ast.Name) and each.node.id == name]
        if reads and all(any(_covers(edit.span, read) for edit in edits) for read in reads):
            return True
    return False


def _statement_at(span: Span) -> Code | None:
    statements = (code for code in source_file(span.file).walk() if isinstance(code.node, ast.stmt))
    around = [code for code in statements if code.span.line <= span.line <= code.span.end_line]
    return around[-1] if around else None


def _covers(outer: Span, inner: Span) -> bool:
    return (
        outer.file == inner.file
        and (outer.line, outer.column) <= (inner.line, inner.column)
        and (inner.end_line, inner.end_column) <= (outer.end_line, outer.end_column)
    )
