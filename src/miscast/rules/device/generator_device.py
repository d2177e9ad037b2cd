"""generator-device: random numbers for one device were asked of another device's generator."""

import re
from collections.abc import Iterator

from miscast.model.evidence import Evidence
from miscast.model.facts import GeneratorDevice
from miscast.model.findings import Fix, Grade, Note
from miscast.model.verdicts import Verdict
from miscast.rules.edits import variables
from miscast.rules.edits.loaders import loader_behind
from miscast.rules.rule import Rule
from miscast.rules.shared import wording
from miscast.source import rewrites
from miscast.source.files import Code, code_at
from miscast.source.flow import Tracer
from miscast.source.syntax import arguments, callee_name, keyword, spelled

RULE = Rule("generator-device", "device")


@RULE.judges
def judge(evidence: Evidence, facts: GeneratorDevice) -> Verdict | None:
    kinds = re.findall(r"'(cpu|cuda|mps)", evidence.message or "")
    if len(kinds) != 2:
        return None
    wanted, got = (kind if kind == "cpu" else f"{kind}:0" for kind in kinds)
    call = loader_behind(evidence) or code_at(evidence.location)
    given = keyword(call, "generator") if call is not None else None
    hops = Tracer(evidence.stack).back_from(given) if given is not None else ()
    made = next((hop.code for hop in hops if callee_name(hop.code.node) == "Generator"), None)
    if made is not None:
        notes = [Note(f"the generator was made {wording.on(got)}", made.span)]
    elif call is not None and given is None:
        notes = [
            Note(f"this draws from a generator {wording.on(got)}, while the default device is {wanted}", call.span)
        ]
    else:
        notes = []
    finding = RULE.draft(
        evidence,
        f"{wording.operation_of(evidence)} draws {wording.on(wanted)}, but its generator is {wording.on(got)}",
        origin=notes[0].span if notes else None,
        got=got,
        wanted=wanted,
        notes=notes,
        advice="make the generator with `torch.Generator(device)`, on the device of the result",
        fixes=[*_fixes(evidence, made, call if given is None else None, wanted), *_draw_then_move(call, got)],
    )
    return Verdict(finding, refusal="a generator on another device would draw other numbers")


def _draw_then_move(call: Code | None, drawn_on: str) -> Iterator[Fix]:
    """For a generator that other code needs on the CPU."""
    device = keyword(call, "device") if call is not None and keyword(call, "generator") and drawn_on == "cpu" else None
    if call is not None and device is not None and keyword(call, "requires_grad") is None:
        edits = (*rewrites.remove_argument(call, device), *rewrites.append(call, f".to({device.text})"))
        yield Fix("draw on the CPU, and move the result", edits, Grade.EXACT)


def _fixes(evidence: Evidence, made: Code | None, without_one: Code | None, device: str) -> Iterator[Fix]:
    """Whatever the edit, a generator on another device draws other numbers."""
    place = made or without_one
    if place is None:
        return
    for expression in variables.device_expressions(evidence, place, device, None)[:1] or ['"cpu"'] * (device == "cpu"):
        if made is not None:
            given = arguments(made)
            edits = (
                rewrites.replace_with(given[0], expression)
                if given
                else rewrites.set_keyword(made, "device", expression)
            )
            yield Fix("make the generator on that device", edits, Grade.RESTORES)
        elif generator := spelled(place.file, "torch.Generator"):
            yield Fix(
                "give it a generator on that device",
                rewrites.set_keyword(place, "generator", f"{generator}({expression})"),
                Grade.RESTORES,
            )
