"""rounded-integer: whole numbers went through a float dtype that cannot tell them apart."""

from miscast.model import dtypes
from miscast.model.evidence import Evidence
from miscast.model.facts import Merged, RoundedEarlier
from miscast.model.findings import Fix, Note
from miscast.model.verdicts import Verdict
from miscast.rules.dialects import cast_of
from miscast.rules.rule import Rule
from miscast.rules.shared import origins, spelling, wording
from miscast.source.files import code_at

RULE = Rule("rounded-integer", "dtype", "warning")


@RULE.judges
def judge(evidence: Evidence, facts: Merged | RoundedEarlier) -> Verdict | None:
    rounded = evidence.operands[0]
    dtype, origin = rounded.dtype, origins.dtype_origin(evidence, rounded)
    limit = Note(f"{dtype} holds every whole number only up to {dtypes.exact_integer_limit(dtype):,}")
    if isinstance(facts, RoundedEarlier):
        name = wording.name_of(rounded, evidence)
        message = f"{name} holds whole numbers as large as {facts.largest:,.0f} in {dtype}, which has rounded them"
        notes, wanted = [origins.dtype_note(name, origin, rounded), limit], "int64"
        fixes = list(cast_of(evidence, rounded, origin, wanted).at_origin())
    else:
        message = f"{facts.distinct_before} different whole numbers become only {facts.distinct_after} in {dtype}"
        notes, wanted = [limit], "float32" if dtype in dtypes.HALF else "float64"
        declared = spelling.declaration_in(call) if (call := code_at(evidence.location)) else None
        fixes = [Fix(f"count in {wanted}", spelling.correct(declared, wanted))] if declared else []
    finding = RULE.draft(
        evidence,
        message,
        culprits=[each for each in evidence.operands if each.span is not None][:1],
        origin=origin.span if origin else None,
        got=dtype,
        wanted=wanted,
        notes=notes,
        advice=f"keep positions and ids in {wanted}, and narrow only what is computed from them",
        fixes=fixes,
    )
    return Verdict(finding)
