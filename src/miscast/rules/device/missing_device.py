"""missing-device: the program asks for a GPU that this machine does not have."""

from miscast.model.evidence import Evidence
from miscast.model.facts import MissingDevice
from miscast.model.findings import Fix, Grade
from miscast.model.verdicts import Verdict
from miscast.rules.edits import variables
from miscast.rules.rule import Rule
from miscast.source import rewrites
from miscast.source.files import code_at
from miscast.source.syntax import arguments, called_import

RULE = Rule("missing-device", "device")


@RULE.judges
def judge(evidence: Evidence, facts: MissingDevice) -> Verdict:
    call, fixes = code_at(evidence.location), []
    if "deserialize" in (evidence.message or ""):
        message = "the file holds tensors that were saved on a GPU that is not here"
        advice = "say where to put them with `map_location`"
        if call is not None and called_import(call) == "torch.load" and len(arguments(call)) == 1:
            named = [each.name for each in variables.visible(evidence, call) if each.kind == "device"]
            places = [*named[:1], '"cpu"']
            fixes = [Fix(advice, rewrites.set_keyword(call, "map_location", place), Grade.KEEPS) for place in places]
    else:
        message = "this asks for a GPU by a number that the machine does not have"
        advice = "choose a number below `torch.cuda.device_count()`; `--gpus N` gives a run more virtual GPUs"
    origin = evidence.location
    finding = RULE.draft(evidence, message, origin=origin, advice=advice, fixes=fixes)
    return Verdict(finding, refusal="only the program can say which device to use")
