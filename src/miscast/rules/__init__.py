"""Judges evidence. Rules never see a live tensor."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from importlib import import_module

from miscast import catalog
from miscast.model.evidence import Evidence
from miscast.model.facts import Raised, Returned
from miscast.model.verdicts import Verdict
from miscast.rules.rule import RULES, Rule


@cache
def all_rules() -> dict[str, Rule]:
    for module in catalog.modules():
        import_module(module)
    return RULES


def judge(evidence: Evidence) -> Verdict | None:
    """None when the evidence shows no fault that a rule knows."""
    symptom, rules = type(evidence.facts), all_rules()
    judges = (rules[name].judge_of.get(symptom) for name in _concerned(evidence))
    verdict = next(filter(None, (each(evidence, evidence.facts) for each in judges if each)), None)
    if verdict is not None and verdict.repair is not None and (refusal := _why_not_again(evidence)):
        return replace(verdict, repair=None, refusal=refusal)
    return verdict


def _concerned(evidence: Evidence) -> Iterable[str]:
    if isinstance(evidence.facts, Raised):
        return catalog.claiming(evidence.message or "")
    if isinstance(evidence.facts, Returned):
        watchers = catalog.watches().get(evidence.operation, {})
        present = {operand.dtype for operand in evidence.operands}
        return (name for name, dtypes in watchers.items() if not dtypes or dtypes & present)
    return RULES


def _why_not_again(evidence: Evidence) -> str | None:
    if any(operand.device == "meta" for operand in evidence.operands):
        # Libraries try a layer there to learn its shapes, and have another way if that fails.
        return "a tensor on the meta device has no values"
    return evidence.no_retry
