"""discarded-conversion: a tensor's `.to(...)` or `.float()` returns a copy, and the program threw it away."""

import ast

from miscast.model.evidence import Evidence
from miscast.model.facts import Discarded
from miscast.model.findings import Note
from miscast.model.verdicts import Verdict
from miscast.rules.edits.moves import assign_result, converted_variable, is_read_later
from miscast.rules.rule import Rule
from miscast.rules.shared import wording
from miscast.source import definitions
from miscast.source.definitions import Binding
from miscast.source.files import Code, code_at
from miscast.source.syntax import callee_name

RULE = Rule("discarded-conversion", "device", "warning")


@RULE.judges
def judge(evidence: Evidence, facts: Discarded) -> Verdict | None:
    call = code_at(evidence.location)
    if call is None or not isinstance(call.parent_node, ast.Expr) or callee_name(call.node) != evidence.operation:
        return None
    variable = converted_variable(call)
    if variable is None or not _is_used_afterwards(variable):
        return None  # a probe of the device, or a wait for it
    before, after = evidence.operands
    is_move = before.device != after.device
    if not is_move and before.dtype == after.dtype:
        return None
    if is_move and after.device == "cpu" and _is_timed(call):
        return None
    got, wanted = (before.device, after.device) if is_move else (before.dtype, after.dtype)
    state = wording.on(got) if is_move else got
    finding = RULE.draft(
        evidence,
        f"the result of `.{evidence.operation}()` is thrown away, so `{variable.text}` is still {state}",
        kind="device" if is_move else "dtype",
        culprits=[before],
        origin=call.span,
        got=got,
        wanted=wanted,
        notes=[Note("a module is converted in place, but a tensor is not")],
        advice="store the converted tensor where the old one was",
        fixes=assign_result(call),
        keeps_results=before.dtype == after.dtype,
    )
    return Verdict(finding)


def _is_used_afterwards(variable: Code) -> bool:
    if not isinstance(variable.node, ast.Name) or is_read_later(variable):
        return True
    bound = definitions.binding_of(variable.text, variable)
    return isinstance(bound, Binding) and isinstance(bound.target.statement.node, ast.For)


def _is_timed(call: Code) -> bool:
    """Benchmarks copy a result to the CPU only to wait for the GPU."""
    return any(callee_name(code.node) in ("time", "perf_counter", "monotonic") for code in call.scope.walk())
