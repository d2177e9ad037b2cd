"""untrained-parameter: `nn.Parameter(...).to(device)` gives a plain tensor, which the module never trains."""

import ast

from miscast.model.evidence import Evidence
from miscast.model.facts import Untrained
from miscast.model.findings import Fix, Note
from miscast.model.verdicts import Verdict
from miscast.rules.edits.leaves import convert_before_tracking
from miscast.rules.rule import Rule
from miscast.source import definitions, rewrites
from miscast.source.definitions import Binding
from miscast.source.files import Code, code_at
from miscast.source.syntax import callee_name, dotted_name, receiver

RULE = Rule("untrained-parameter", "device", "warning")


@RULE.judges
def judge(evidence: Evidence, facts: Untrained) -> Verdict | None:
    call = code_at(evidence.location)
    statement, source = call.parent_node if call else None, receiver(call) if call else None
    if call is None or source is None or not isinstance(statement, ast.Assign):
        return None
    target = call.at(statement.targets[0])
    if facts.is_optimized and dotted_name(target.node) == source.text and not _is_borrowed(source):
        consequence = "the optimizer goes on updating the original, which nothing reads any more"
        fixes = [
            Fix("convert the tensor itself", (*rewrites.append(target, ".data"), *rewrites.append(source, ".data")))
        ]
    elif isinstance(target.node, ast.Attribute) and _is_fresh_parameter(source):
        consequence = "the copy is a plain tensor, which `parameters()` and `state_dict()` leave out"
        fixes = list(convert_before_tracking(call))
    else:
        return None
    before, after = evidence.operands
    is_move = before.device != after.device
    finding = RULE.draft(
        evidence,
        f"`{target.text}` is a {'moved' if is_move else 'cast'} copy of a parameter, so it is never trained",
        kind="device" if is_move else "dtype",
        origin=call.span,
        notes=[Note(consequence)],
        advice="convert the data before making it a parameter, or leave that to the module's own `.to(...)`",
        fixes=fixes,
    )
    return Verdict(finding)


def _is_borrowed(variable: Code) -> bool:
    """An argument or a loop variable is the original again the next time round."""
    bound = definitions.binding_of(variable.text, variable)
    if not isinstance(bound, Binding):
        return not isinstance(variable.node, ast.Attribute)
    return dotted_name(bound.value.node) is not None or isinstance(bound.target.statement.node, ast.For)


def _is_fresh_parameter(code: Code | None) -> bool:
    """Whether nothing else holds the parameter, so that the copy is all that is left of it."""
    if code is not None and isinstance(code.node, ast.Name) and code.function is not None:
        bound = definitions.binding_of(code.text, code)
        reads = [each for each in code.function.walk() if isinstance(each.node, ast.Name) and each.text == code.text]
        return isinstance(bound, Binding) and len(reads) == 2 and callee_name(bound.value.node) == "Parameter"
    return code is not None and callee_name(code.node) == "Parameter"
