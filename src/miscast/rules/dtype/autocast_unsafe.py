"""autocast-unsafe: mixed precision refuses something that would lose too much in float16."""

from miscast.model.evidence import Evidence
from miscast.model.facts import AutocastUnsafe
from miscast.model.findings import Note
from miscast.model.verdicts import Verdict
from miscast.rules.rule import Rule
from miscast.rules.shared import origins, wording

RULE = Rule("autocast-unsafe", "dtype")


@RULE.judges
def judge(evidence: Evidence, facts: AutocastUnsafe) -> Verdict:
    culprit = min(evidence.operands, key=lambda each: each.dtype != "float16", default=None)
    origin = origins.dtype_origin(evidence, culprit) if culprit else None
    notes = [origins.dtype_note(wording.name_of(culprit, evidence), origin, culprit)] if culprit and origin else []
    if "unscale" in (evidence.message or ""):
        message = "the gradient scaler needs float32 parameters, but the model is float16"
        advice = "leave the model in float32, and let `autocast` choose where to use float16"
    else:
        message = f"{wording.operation_of(evidence)} is not allowed under CUDA autocast"
        advice = "drop the last sigmoid and use `BCEWithLogitsLoss`, or compute the loss in float32 outside `autocast`"
        notes.append(Note("in float16, probabilities near 0 and 1 give gradients that overflow"))
    finding = RULE.draft(
        evidence,
        message,
        culprits=[culprit] if culprit else [],
        origin=origin.span if origin else None,
        got=culprit.dtype if culprit else None,
        wanted="float32",
        notes=notes,
        advice=advice,
    )
    return Verdict(finding, refusal="the right form changes what the model outputs")
