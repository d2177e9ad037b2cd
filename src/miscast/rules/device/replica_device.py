"""replica-device: a model that is to be replicated is not on the first of its devices."""

import ast
import re
from collections.abc import Iterator

from miscast.model.evidence import Evidence
from miscast.model.facts import ReplicaDevice
from miscast.model.findings import Fix, Grade, Note
from miscast.model.origins import How
from miscast.model.verdicts import Verdict
from miscast.rules.edits import models
from miscast.rules.rule import Rule
from miscast.rules.shared import origins, wording
from miscast.rules.shared.origins import Origin
from miscast.source import rewrites
from miscast.source.flow import Tracer
from miscast.source.syntax import arguments

RULE = Rule("replica-device", "device")


@RULE.judges
def judge(evidence: Evidence, facts: ReplicaDevice) -> Verdict | None:
    named = re.search(r"on device (cuda:\d+) \(device_ids|device_ids \[(\d+)", evidence.message or "")
    wanted = None if named is None else named[1] or f"cuda:{named[2]}"
    culprit = next((each for each in reversed(evidence.operands) if each.holder and each.device != wanted), None)
    if culprit is None or culprit.holder is None or wanted is None:
        return None
    origin = origins.device_origin(evidence, culprit)
    built = models.constructions(culprit.holder)
    is_moved = origin is not None and origin.step.how is How.MOVED
    where = origin.span if origin and (is_moved or not built) else built[0].span if built else None
    fixes = list(_name_the_first_gpu(origin, wanted)) if origin is not None and is_moved else []
    anchor = next((each for each in evidence.operands if each.device == wanted), None)
    finding = RULE.draft(
        evidence,
        f"a replicated model must be on its first device, {wanted}, but this one is {wording.on(culprit.device)}",
        culprits=[culprit],
        origin=where,
        got=culprit.device,
        wanted=wanted,
        notes=[Note(f"it was {'moved' if is_moved else 'built, and never moved,'} here", where)] if where else [],
        advice=f"move the model to {wanted}, or list its device first in `device_ids`",
        fixes=fixes or models.move_when_built(evidence, culprit.holder, wanted, anchor),
    )
    return Verdict(finding)


def _name_the_first_gpu(origin: Origin, wanted: str) -> Iterator[Fix]:
    given = arguments(origin.code) if origin.code is not None else []
    hops = Tracer(origin.step.stack).back_from(given[0]) if given else ()
    for code in (part for hop in hops for part in hop.code.walk() if isinstance(part.node, ast.Constant)):
        if written := re.fullmatch(r"""(["'])cuda:\d+\1""", code.text):
            text = f"{written[1]}{wanted}{written[1]}"
            yield Fix(f"use {wanted}, where the replicas are gathered", rewrites.replace_with(code, text), Grade.KEEPS)
