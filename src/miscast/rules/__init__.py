"""Judges evidence. Rules never see a live tensor."""

from dataclasses import replace
from functools import cache
from importlib import import_module

from miscast import catalog
from miscast.model.evidence import Evidence
from miscast.model.verdicts import Verdict
from miscast.rules.registry import RULES, Rule


@cache
def all_rules() -> dict[str, Rule]:
    for module in catalog.modules():
        import_module(module)
    return RULES


def judge(evidence: Evidence) -> Verdict | None:
    """None when the evidence shows no fault that a rule knows."""
    facts = evidence.facts
    (rule,) = (each for each in all_rules().values() if type(facts) in each.judge_of)
    verdict = rule.judge_of[type(facts)](evidence, facts)
    if verdict is not None and verdict.repair is not None and (refusal := _why_not_again(evidence)):
        return replace(verdict, repair=None, refusal=refusal)
    return verdict


def _why_not_again(evidence: Evidence) -> str | None:
    if any(operand.device == "meta" for operand in evidence.operands):
        # Libraries try a layer there to learn its shapes, and have another way if that fails.
        return "a tensor on the meta device has no values"
    return evidence.no_retry
