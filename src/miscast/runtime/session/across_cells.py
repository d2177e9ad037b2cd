"""Lets adapters and rules work in a notebook without knowing of cells."""

import re
from dataclasses import fields, is_dataclass, replace
from typing import Any

from miscast.model.evidence import Evidence
from miscast.model.places import Edit, Span
from miscast.source import cells

_OUTPUT = re.compile(r"(_+\d*|_oh|Out)\b")  # IPython's names for what earlier cells showed, which no edit should use


def as_one_source(evidence: Evidence) -> Evidence:
    scopes = tuple(
        replace(scope, variables=tuple(each for each in scope.variables if not _OUTPUT.match(each.name)))
        for scope in evidence.scopes
    )
    joined: Evidence = _joined(replace(evidence, scopes=scopes))
    return joined


def _joined(value: Any) -> Any:
    """Frozen data, with each span and file name of a cell's code told as the joined source's."""
    if isinstance(value, Span):
        return cells.joined(value)
    if type(value) is str:
        return cells.COMPILED[value].path if value in cells.COMPILED else value
    if type(value) is tuple:
        return tuple(map(_joined, value))
    if is_dataclass(value) and not isinstance(value, (type, Edit)):
        return replace(value, **{each.name: _joined(getattr(value, each.name)) for each in fields(value)})
    return value
