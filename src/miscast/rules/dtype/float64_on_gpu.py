"""float64-on-gpu: most GPUs run float64 far slower than float32."""

from dataclasses import replace

from miscast.model.evidence import Evidence
from miscast.model.facts import Float64OnGpu
from miscast.model.verdicts import Verdict
from miscast.rules.rule import Rule
from miscast.rules.shared import origins, wording
from miscast.source.files import code_at
from miscast.source.syntax import short_text

RULE = Rule("float64-on-gpu", "dtype", "note")


@RULE.judges
def judge(evidence: Evidence, facts: Float64OnGpu) -> Verdict | None:
    weight = evidence.operands[0]
    origin = origins.dtype_origin(evidence, weight)
    moved = code_at(evidence.location)
    targets = getattr(moved.statement.node, "targets", []) if moved else []
    assigned = short_text(moved.at(targets[0])) if moved and targets else None
    name = f"`{assigned}`" if assigned else wording.name_of(weight, evidence) if weight.holder else "the model"
    where = f" ({wording.place(origin.span)})" if origin else ""
    finding = RULE.draft(
        evidence,
        f"{name} is float64{where}, which most GPUs run far slower than float32",
        origin=origin.span if origin else None,
        got="float64",
        wanted="float32",
    )
    return Verdict(replace(finding, cause=RULE.name))
