"""truncated-fraction: fractions were stored into an integer tensor, which silently drops them."""

from dataclasses import replace

from miscast.model.evidence import Evidence
from miscast.model.facts import Truncated
from miscast.model.findings import Fix
from miscast.model.verdicts import Verdict
from miscast.rules.dialects import cast_of
from miscast.rules.rule import Rule
from miscast.rules.shared import origins, spelling, wording
from miscast.source import rewrites
from miscast.source.files import code_at

RULE = Rule("truncated-fraction", "dtype", "warning")
_FACTORIES = ("full_like", "new_full", "new_tensor")


@RULE.judges
def judge(evidence: Evidence, facts: Truncated) -> Verdict | None:
    destination, value = evidence.operands[0], facts.value
    name, origin = wording.name_of(destination, evidence), origins.dtype_origin(evidence, destination)
    call = code_at(evidence.location)
    if evidence.operation in _FACTORIES and call is not None:
        written = spelling.literal(call.file, "float32")
        fixes = [Fix("ask for float32", rewrites.set_keyword(call, "dtype", written))] if written else []
    else:
        fixes = list(cast_of(evidence, destination, origin, "float32").at_origin())
    finding = RULE.draft(
        evidence,
        f"{name} is {destination.dtype}, so {value:.4g} is stored as {int(value)}",
        culprits=[destination],
        others=evidence.operands[1:],
        origin=origin.span if origin else None,
        got=destination.dtype,
        wanted="float32",
        notes=[origins.dtype_note(name, origin, destination)],
        advice=f"make {name} a float tensor, or round the values first if that is meant",
        fixes=fixes,
    )
    # Every write into the same tensor is cured by giving it another dtype.
    return Verdict(replace(finding, cause=repr((RULE.name, origin.span))) if origin else finding)
