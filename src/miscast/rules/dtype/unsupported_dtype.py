"""unsupported-dtype: the operands agree, and the operation or the device has no kernel for their dtype."""

import ast
import re
from collections.abc import Iterator
from functools import partial

from miscast.model.evidence import Evidence
from miscast.model.facts import NoFloat64
from miscast.model.findings import Fix, Grade
from miscast.model.operands import Operand
from miscast.model.verdicts import Conversion, Repair, Verdict
from miscast.rules.dialects import cast_of
from miscast.rules.edits.casts import Cast, together
from miscast.rules.rule import Rule
from miscast.rules.shared import origins, remedies, routes, spelling, wording
from miscast.source import rewrites
from miscast.source.files import Code, code_at
from miscast.source.syntax import callee_name, dotted_name, keyword, receiver

RULE = Rule("unsupported-dtype", "dtype")


def headline(evidence: Evidence, culprit: Operand) -> str:
    name = wording.name_of(culprit, evidence)
    if evidence.operation in ("numpy", "__array__"):
        return f"{name} is {culprit.dtype}, which NumPy does not have"
    device = f" on {culprit.device.partition(':')[0]}" if culprit.device not in (None, "cpu") and culprit.device else ""
    return f"{name} is {culprit.dtype}, which {wording.operation_of(evidence)} does not support{device}"


def detour(evidence: Evidence, casts: list[Cast], restored: str) -> Iterator[Fix]:
    """The values are right as they are: compute in another dtype, and come back."""
    call = code_at(evidence.location)
    for fix in together([list(each.at_use()) for each in casts]):
        if call is not None and isinstance(call.node, ast.expr):
            back = spelling.cast(call, restored, _dtype_of(routes.use_of(casts[0].operand)), evidence.framework)
            yield Fix(
                f"compute in {casts[0].dtype}, and cast the result back",
                rewrites.nested(outer=back, inner=fix.edits),
                fix.grade,
            )


@RULE.judges
def judge_no_float64(evidence: Evidence, facts: NoFloat64) -> Verdict | None:
    """Apple's GPUs cannot even hold a float64 tensor."""
    position = next((at for at, each in enumerate(evidence.operands) if each.dtype == "float64"), None)
    call = code_at(evidence.location)
    advice = "use float32 for everything that goes to this device"
    draft = partial(RULE.draft, evidence, got="float64", wanted="float32", advice=advice)
    if position is None:
        message = f"{wording.operation_of(evidence)} would make a float64 tensor on mps, which has no float64"
        fixes = list(_ask_for_float32(call)) if call is not None and evidence.is_direct else []
        return Verdict(draft(message, origin=evidence.location, fixes=fixes))
    culprit = evidence.operands[position]
    name, origin = wording.name_of(culprit, evidence), origins.dtype_origin(evidence, culprit)
    loss = remedies.loss_in(culprit, "float32")
    fixes = [
        fix.at_most(Grade.UNSAFE) if loss else fix for fix in cast_of(evidence, culprit, origin, "float32").fixes()
    ]
    finding = draft(
        f"{name} is float64, which mps does not have",
        culprits=[culprit],
        origin=origin.span if origin else None,
        notes=[origins.dtype_note(name, origin, culprit)],
        fixes=fixes,
    )
    return Verdict(finding, None if loss else Repair((Conversion(position, "float32"),)), loss)


def judge_factory(evidence: Evidence) -> Verdict | None:
    """A call with no tensor operand, such as `torch.tensor([1, 2], requires_grad=True)`."""
    call = code_at(evidence.location) if evidence.is_direct else None
    if call is None or not re.search("floating.point|not implemented for", evidence.message or ""):
        return None
    message = f"{wording.operation_of(evidence)} needs a floating-point dtype here"
    advice, fixes = "ask for one with `dtype=`", _ask_for_float32(call)
    return Verdict(RULE.draft(evidence, message, origin=call.span, wanted="float32", advice=advice, fixes=fixes))


def _ask_for_float32(call: Code) -> Iterator[Fix]:
    if (declared := spelling.declaration_in(call)) is not None:
        yield Fix("ask for float32", spelling.correct(declared, "float32"), Grade.KEEPS)
    elif (keyword(call, "device") or keyword(call, "requires_grad")) and (
        written := spelling.literal(call.file, "float32")
    ):
        yield Fix("ask for float32", rewrites.set_keyword(call, "dtype", written), Grade.KEEPS)


def _dtype_of(use: Code | None) -> str | None:
    """`x.dtype` for `x`, `x[None]` or `x.T`, so that a helper keeps working for its other callers."""
    while use is not None and not (isinstance(use.node, ast.Name) or (dotted_name(use.node) or "").startswith("self.")):
        if isinstance(use.node, ast.Call):
            use = receiver(use) if callee_name(use.node) in ("unsqueeze", "squeeze", "view", "reshape", "t") else None
        elif isinstance(use.node, (ast.Subscript, ast.Attribute)):
            is_key = isinstance(use.node, ast.Subscript) and isinstance(
                getattr(use.node.slice, "value", None), (str, int)
            )
            if is_key or (isinstance(use.node, ast.Attribute) and use.node.attr not in ("T", "mT")):
                break
            use = use.at(use.node.value)
        else:
            use = None
    return None if use is None else f"{use.text}.dtype"
