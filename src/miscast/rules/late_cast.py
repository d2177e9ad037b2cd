"""Python floats became float32 before the program cast them to float64. The finding belongs to narrowed-values."""

from miscast.model.evidence import Evidence
from miscast.model.facts import LateCast
from miscast.model.findings import Fix, Note
from miscast.model.verdicts import Verdict
from miscast.rules.drafts import draft
from miscast.rules.narrowed_values import RULE
from miscast.rules.shared import spelling, wording
from miscast.source import rewrites
from miscast.source.files import code_at
from miscast.source.syntax import callee_name, spelled


def judge(evidence: Evidence, facts: LateCast) -> Verdict | None:
    numbers = evidence.operands[0]
    given = code_at(numbers.span)
    conversion = given.parent if given else None
    if given is None or conversion is None:
        return None
    written = spelling.literal(given.file, "float64", "tensorflow") or '"float64"'
    if callee_name(conversion.node) != "cast":
        edits = rewrites.set_keyword(conversion, "dtype", written)
    elif constant := spelled(given.file, "tensorflow.constant"):
        edits = rewrites.surround(given, f"{constant}(", f", dtype={written})")
    else:
        edits = ()
    name = wording.name_of(numbers, evidence)
    finding = draft(
        evidence,
        RULE,
        "dtype",
        f"{name} is float32 before it is cast to float64, so {wording.change_in(facts.damage)}",
        severity="warning",
        origin=conversion.span,
        got="float32",
        wanted="float64",
        notes=[Note("TensorFlow makes float32 of Python floats, and a cast cannot bring digits back", conversion.span)],
        advice="ask for float64 where the numbers become a tensor",
        fixes=[Fix("make it float64 in the first place", edits)],
    )
    return Verdict(finding)
