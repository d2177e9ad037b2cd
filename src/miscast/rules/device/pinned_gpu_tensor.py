"""pinned-gpu-tensor: only CPU memory can be pinned."""

from miscast.model.evidence import Evidence
from miscast.model.facts import PinnedGpuTensor
from miscast.model.findings import Fix, Grade
from miscast.model.verdicts import Verdict
from miscast.rules.edits.loaders import loader_behind
from miscast.rules.rule import Rule
from miscast.rules.shared import origins
from miscast.source import rewrites
from miscast.source.syntax import keyword

RULE = Rule("pinned-gpu-tensor", "device")


@RULE.judges
def judge(evidence: Evidence, facts: PinnedGpuTensor) -> Verdict | None:
    if not evidence.operands:
        return None
    culprit = evidence.operands[0]
    origin, loader = origins.device_origin(evidence, culprit), loader_behind(evidence)
    is_asked = loader is not None and keyword(loader, "pin_memory") is not None
    finding = RULE.draft(
        evidence,
        f"a tensor that is already on {culprit.device} cannot be pinned",
        culprits=[culprit],
        origin=origin.span if origin else None,
        got=culprit.device,
        wanted="cpu",
        notes=[origins.device_note("the tensor", origin, culprit.device)],
        advice="keep the data on the CPU until the loader has handed it out, or turn `pin_memory` off",
        fixes=[
            Fix("do not pin data that is on the GPU", rewrites.set_keyword(loader, "pin_memory", "False"), Grade.KEEPS)
        ]
        if loader and is_asked
        else [],
    )
    return Verdict(finding)
