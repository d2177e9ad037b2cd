"""Data that was converted to its declared dtype without a word, and changed on the way.

The finding belongs to the rule for what happened to the values.
"""

from miscast.model.evidence import Evidence
from miscast.model.facts import Coerced
from miscast.model.findings import Fix, Note
from miscast.model.verdicts import Verdict
from miscast.rules.dtype import integer_wraparound, rounded_integer, truncated_fraction
from miscast.rules.edits import declarations
from miscast.rules.shared import components, wording
from miscast.rules.spec.spec_mismatch import WORDS

_RULES = {"truncated": truncated_fraction.RULE, "wrapped": integer_wraparound.RULE, "rounded": rounded_integer.RULE}


@truncated_fraction.RULE.judges
def judge(evidence: Evidence, facts: Coerced) -> Verdict | None:
    contract, damage = facts.contract, facts.damage
    each, (declarer, data_is, _) = contract.components[0], WORDS[contract.source]
    declared, whole = declarations.of(each, contract, evidence.stack), declarations.whole(contract)
    origin = declared.code.span if declared else whole.span if whole else None
    wanted = "float32" if damage.kind == "truncated" else "int64" if each.actual != "uint64" else each.actual
    name = f"{components.name_of(each.path)} as " if each.path else ""
    is_default = declared is not None and declared.dtype is None
    why = f"{data_is} {each.actual}, and it is converted to the {each.declared} that is "
    why += "the default here" if is_default else "declared here"
    finding = _RULES[damage.kind].draft(
        evidence,
        f"{declarer} declares {name}{each.declared}, so {wording.change_in(damage)}",
        kind="spec",
        origin=origin,
        got=each.declared,
        wanted=wanted,
        notes=[Note(why, origin)],
        advice=f"declare it as {wanted}, or convert the values yourself if that is meant",
        fixes=[Fix(f"declare it as {wanted}", declarations.with_dtype(declared, wanted))] if declared else [],
    )
    return Verdict(finding)
