"""Asks the rules about evidence. They know nothing of cells, of what the user has silenced, or of our limits."""

import re
from dataclasses import fields, is_dataclass, replace
from typing import Any

from miscast import rules
from miscast.model.evidence import Evidence
from miscast.model.operands import Role
from miscast.model.places import Edit, Span
from miscast.model.settings import Settings
from miscast.model.verdicts import Verdict
from miscast.runtime.records.events import Cut
from miscast.runtime.records.journal import Journal
from miscast.runtime.session.blame import numbers_in
from miscast.runtime.session.suppression import unless_silenced
from miscast.source import cells

_OUTPUT = re.compile(r"(_+\d*|_oh|Out)\b")  # IPython's names for what earlier cells showed, which no edit should use


def verdict_on(evidence: Evidence, settings: Settings, journal: Journal) -> Verdict | None:
    verdict = unless_silenced(rules.judge(_as_one_source(evidence) if cells.CELLS else evidence), settings.ignore)
    if verdict and verdict.finding.kind == "shape" and settings.limits and _may_be_of_a_cut(evidence, journal):
        return None
    return verdict


def _as_one_source(evidence: Evidence) -> Evidence:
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


def _may_be_of_a_cut(evidence: Evidence, journal: Journal) -> bool:
    """Whether shapes that do not fit might fit in a run with no limit."""
    cuts = [entry.event for entry in journal.entries() if isinstance(entry.event, Cut)]
    sizes = _sizes_at_issue(evidence)
    return any(cut.stopped or (cut.shortfall and cut.shortfall.explains(sizes)) for cut in cuts)


def _sizes_at_issue(evidence: Evidence) -> set[int]:
    shaped = [operand for operand in evidence.operands if operand.shape is not None]
    shapes = [operand.shape or () for operand in shaped]
    if not evidence.is_direct and any(operand.role is Role.WEIGHT for operand in shaped):
        data = [operand.shape or () for operand in shaped if operand.role is not Role.WEIGHT]
        return {size for shape in data for size in shape[1:] if size}  # a layer takes any number of rows
    sizes = [{size for size in shape if size} for shape in shapes]
    shared = set.intersection(*sizes) if len(sizes) > 1 else set()
    return numbers_in(evidence.message or "").union(*sizes) - shared if sizes else set()
