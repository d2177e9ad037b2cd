"""How files and positions are named in a report."""

import os
from dataclasses import replace

from miscast.model.findings import Finding, relocated
from miscast.model.places import Span
from miscast.source.cells import CELLS, in_cell


def shown_path(path: str, start: str) -> str:
    """Relative to the starting directory when inside it."""
    for candidate, folder in ((path, start), (os.path.realpath(path), os.path.realpath(start))):
        prefix = os.path.join(folder, "")
        if candidate.startswith(prefix):
            return os.path.normpath(candidate.removeprefix(prefix))
    return path


def shown_place(span: Span, start: str) -> str:
    span = in_cell(span)
    return f"{shown_path(span.file, start)}:{span.line}:{span.column}"


def by_cell(finding: Finding) -> Finding:
    """With each of its places told by cell, where it is in a notebook."""
    if not CELLS:
        return finding
    return relocated(finding, in_cell, lambda edits: tuple(replace(edit, span=in_cell(edit.span)) for edit in edits))
