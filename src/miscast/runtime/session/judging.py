"""Asks the rules about evidence. They know nothing of cells, of what the user has silenced, or of our limits."""

import re
from dataclasses import fields, is_dataclass, replace
from typing import Any

from miscast import rules
from miscast.model.evidence import Evidence
from miscast.model.facts import OutOfRange
from miscast.model.findings import Note
from miscast.model.operands import Role
from miscast.model.places import Edit, Span
from miscast.model.settings import Settings
from miscast.model.verdicts import Verdict
from miscast.runtime.records.events import Cut, last_batch_behind
from miscast.runtime.records.journal import Journal
from miscast.runtime.session.blame import numbers_in
from miscast.runtime.session.suppression import unless_silenced
from miscast.source import cells

_OUTPUT = re.compile(r"(_+\d*|_oh|Out)\b")  # IPython's names for what earlier cells showed, which no edit should use


def verdict_on(evidence: Evidence, settings: Settings, journal: Journal) -> tuple[Verdict | None, bool]:
    """And whether a rule knew the fault, even if its verdict is withheld."""
    given = rules.judge(_as_one_source(evidence) if cells.CELLS else evidence)
    verdict = unless_silenced(given, settings.ignore)
    if verdict is None or not settings.limits or not _depends_on_sizes(verdict, evidence):
        return verdict, given is not None
    cuts = [entry.event for entry in journal.entries() if isinstance(entry.event, Cut)]
    if _may_be_of_a_cut(evidence, cuts):
        return None, True
    rows = {operand.shape[0] or 0 for operand in evidence.operands if operand.shape}
    if last := last_batch_behind(journal.entries(), _sizes_at_issue(evidence) | rows):
        return _noted(verdict, last.told), True
    if cuts and verdict.finding.kind != "shape":
        return _noted(verdict, f"{cuts[0].limit} had cut a pass over the data short, which may be the cause"), True
    return verdict, True


def _noted(verdict: Verdict, text: str) -> Verdict:
    return replace(verdict, finding=replace(verdict.finding, notes=(*verdict.finding.notes, Note(text))))


def _depends_on_sizes(verdict: Verdict, evidence: Evidence) -> bool:
    is_index = isinstance(evidence.facts, OutOfRange) and evidence.facts.of == "index"
    return is_index or verdict.finding.kind in ("shape", "other")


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


def _may_be_of_a_cut(evidence: Evidence, cuts: list[Cut]) -> bool:
    """Whether sizes that do not fit might fit in a run with no limit."""
    if isinstance(facts := evidence.facts, OutOfRange):
        lengths = {size for cut in cuts if cut.shortfall for size in (cut.shortfall.batches, cut.shortfall.rows)}
        return facts.limit in lengths or any(cut.stopped for cut in cuts)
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
