"""The record of a rule. Making one is all that it takes to register it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_args

from miscast.model.evidence import Evidence
from miscast.model.facts import Facts
from miscast.model.findings import Kind, Severity
from miscast.model.verdicts import Verdict

Judge = Callable[[Evidence, Any], Verdict | None]
AnyJudge = TypeVar("AnyJudge", bound=Judge)

RULES: dict[str, "Rule"] = {}


@dataclass(frozen=True)
class Rule:
    """Its page is `NAME.md`, beside its source. A finding may depart from its kind and severity."""

    name: str
    kind: Kind
    severity: Severity = "error"
    judge_of: dict[type[Facts], Judge] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        RULES[self.name] = self

    def judges(self, judge: AnyJudge) -> AnyJudge:
        """Decorates `judge(evidence, facts)`, which then gets the facts that its annotation names."""
        named = judge.__annotations__["facts"]
        self.judge_of.update(dict.fromkeys(get_args(named) or [named], judge))
        return judge
