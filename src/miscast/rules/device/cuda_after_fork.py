"""cuda-after-fork: a forked process touched CUDA after its parent had."""

from miscast.model.evidence import Evidence
from miscast.model.facts import CudaAfterFork
from miscast.model.findings import Note
from miscast.model.verdicts import Verdict
from miscast.rules.rule import Rule

RULE = Rule("cuda-after-fork", "device")


@RULE.judges
def judge(evidence: Evidence, facts: CudaAfterFork) -> Verdict:
    finding = RULE.draft(
        evidence,
        "this runs in a forked worker, where CUDA cannot be used",
        culprits=evidence.operands[:1],
        origin=evidence.location,
        got="cuda",
        wanted="cpu",
        notes=[Note("CUDA does not survive a fork once the parent process has used it")],
        advice='keep datasets and `collate_fn` on the CPU and move each batch in the loop, or use "spawn" workers',
    )
    return Verdict(finding, refusal="a forked process has no way to reach the GPU")
