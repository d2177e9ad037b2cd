"""repeated-copy: `torch.tensor` copies the same large array again and again."""

import ast

from miscast.model.evidence import Evidence
from miscast.model.facts import RepeatedCopy
from miscast.model.findings import Fix
from miscast.model.verdicts import Verdict
from miscast.rules.rule import Rule
from miscast.rules.shared import wording
from miscast.source import rewrites
from miscast.source.files import code_at
from miscast.source.syntax import spelled

RULE = Rule("repeated-copy", "device", "note")


@RULE.judges
def judge(evidence: Evidence, facts: RepeatedCopy) -> Verdict | None:
    array, megabytes = evidence.operands[0], facts.size_in_bytes / 1e6
    call = code_at(evidence.location)
    fixes = []
    share = spelled(call.file, "torch.from_numpy") if call else None
    if call is not None and share and isinstance(call.node, ast.Call) and not call.node.keywords:
        # Not safe: a write to the tensor would then change the array.
        fixes = [Fix("share the array's memory", rewrites.replace_with(call.at(call.node.func), share))]
    finding = RULE.draft(
        evidence,
        f"{wording.name_of(array, evidence)} ({megabytes:.1f} MB) is copied again each time this line runs",
        culprits=[array],
        advice="convert it once, or share its memory with `torch.from_numpy`",
        fixes=fixes,
    )
    return Verdict(finding)
