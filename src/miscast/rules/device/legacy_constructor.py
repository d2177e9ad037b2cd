"""legacy-constructor: `torch.Tensor(...)` and its typed relatives make CPU tensors only."""

import ast
import re
from collections.abc import Iterator
from itertools import islice

from miscast.model.evidence import Evidence
from miscast.model.facts import LegacyConstructor
from miscast.model.findings import Fix, Grade
from miscast.model.verdicts import Verdict
from miscast.rules.rule import Rule
from miscast.rules.shared import spelling
from miscast.source import rewrites
from miscast.source.files import Code, code_at
from miscast.source.flow import Hop, Tracer
from miscast.source.syntax import arguments, callee, is_plain_reference, keyword, spelled

RULE = Rule("legacy-constructor", "device")
_SIZE = re.compile(r"\d+|(len|int|range)\(.*\)|.*\.(shape(\[.*\])?|(size|numel|dim)\(.*\))")


@RULE.judges
def judge(evidence: Evidence, facts: LegacyConstructor) -> Verdict:
    call = code_at(evidence.location)
    called = call.at(call.node.func).text if call is not None and isinstance(call.node, ast.Call) else "torch.Tensor"
    is_device = "device type" in (evidence.message or "") or any(each.device != "cpu" for each in evidence.operands)
    problem = "only makes tensors on the CPU" if is_device else "does not convert a tensor of another dtype"
    finding = RULE.draft(
        evidence,
        f"`{called}` {problem}",
        kind="device" if is_device else "dtype",
        culprits=evidence.operands[:1],
        origin=call.span if call else None,
        advice="use `torch.tensor` for data, `torch.empty` for sizes, and `.to(...)` for a tensor",
        fixes=_fixes(evidence, call) if call is not None and isinstance(call.node, ast.Call) else (),
    )
    return Verdict(finding, refusal="the constructor cannot be given other arguments")


def _fixes(evidence: Evidence, call: Code) -> Iterator[Fix]:
    given, dtype = arguments(call), spelling.dtype_named_by(callee(call))
    written = dtype and spelling.literal(call.file, dtype)
    if not written or not given:
        return
    is_sizes = len(given) > 1 or (not evidence.operands and _is_a_size(evidence, given[0]))
    data = "torch.as_tensor" if evidence.operands else "torch.tensor"
    # A lone variable may be the size or the data. The run on the CPU tells.
    is_data = evidence.operands or not is_plain_reference(given[0].node)
    for name in ["torch.empty"] if is_sizes else [data] if is_data else [data, "torch.empty"]:
        if factory := spelled(call.file, name):
            device = keyword(call, "device")
            at = device.parent if device is not None else None
            typed = rewrites.prepend(at, f"dtype={written}, ") if at else rewrites.set_keyword(call, "dtype", written)
            edits = (*rewrites.replace_with(callee(call), factory), *typed)
            yield Fix(f"use `{factory}`, which takes any dtype and device", edits, Grade.KEEPS)


def _is_a_size(evidence: Evidence, given: Code) -> bool:
    def decides(hop: Hop) -> bool:
        return not isinstance(hop.code.node, ast.Name | ast.BinOp) and not hop.code.text.startswith("self.")

    sources = (hop.code for hop in Tracer(evidence.stack).back_from(given, stop=decides) if decides(hop))
    return any(_SIZE.fullmatch(code.text) for code in islice(sources, 1))
