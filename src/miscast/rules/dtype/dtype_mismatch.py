"""dtype-mismatch: an operand's dtype is not the one that the operation, or the other operands, call for."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from miscast.model import dtypes
from miscast.model.evidence import Evidence
from miscast.model.facts import DtypeFault
from miscast.model.findings import Fix, Grade, Note
from miscast.model.operands import Operand, Role
from miscast.model.verdicts import Repair, Verdict
from miscast.rules.dialects import cast_of
from miscast.rules.dtype import keras_wrappers, stale_state, unsupported_dtype
from miscast.rules.edits import callers, early_casts, hidden_bugs
from miscast.rules.edits.casts import Cast, together
from miscast.rules.edits.moves import assign_result
from miscast.rules.rule import Rule
from miscast.rules.shared import origins, remedies, routes, spelling, wording
from miscast.rules.shared.remedies import Firmness
from miscast.rules.shared.wording import name_of
from miscast.source import definitions, downstream, rewrites
from miscast.source.definitions import Binding
from miscast.source.files import code_at
from miscast.source.syntax import is_plain_reference

RULE = Rule("dtype-mismatch", "dtype")


@RULE.judges
def judge(evidence: Evidence, facts: DtypeFault) -> Verdict | None:
    if not evidence.operands:
        return unsupported_dtype.judge_factory(evidence)
    if verdict := stale_state.judge(RULE, evidence):
        return verdict
    remedy = remedies.choose(evidence)
    if remedy is None:
        return None
    casts = _casts(evidence, remedy)
    culprit, dtype, origin, anchor = casts[0].operand, casts[0].dtype, casts[0].origin, casts[0].anchor
    name, operation = name_of(culprit, evidence), wording.operation_of(evidence)
    source = origins.variable_behind(evidence, culprit, origin)
    rule, notes = RULE, [origins.dtype_note(source or name, origin, culprit)]
    if culprit.role is Role.DESTINATION and anchor is None:
        message = f"{operation} gives {dtype}, which cannot be written in place into {name}, which is {culprit.dtype}"
    elif anchor is not None:
        is_its_own = source and anchor.role is Role.WEIGHT
        stray = f"its {culprit.parameter}" if is_its_own else name
        message = f"{name_of(anchor, evidence)} is {dtype}, but {stray} is {culprit.dtype}"
    elif culprit.role in (Role.INDEX, Role.MASK):
        message = f"{operation} needs {name.removesuffix(f' of {operation}')} to be {dtype}, but it is {culprit.dtype}"
    else:
        rule, message = unsupported_dtype.RULE, unsupported_dtype.headline(evidence, culprit)
    message += f", because of {source}" if source else ""
    if anchor is not None and anchor.dtype != "float32" and (load := origins.load_behind(evidence, anchor)):
        weights = name_of(anchor, evidence) if anchor.role is Role.WEIGHT else "the model that feeds this call"
        notes.insert(0, origins.dtype_note(weights, load, anchor))
        if culprit.dtype == "float32" and load.code is not None and spelling.declaration_in(load.code) is None:
            origin = load  # the program asked for no dtype on either side, and the file chose one
    if facts.demand:
        notes.append(Note(facts.demand))
    if facts.fails_in_backward:
        notes.append(Note("the loss accepts the two dtypes, and the error comes later, from `backward`"))
    if culprit.discarded is not None:
        notes.append(Note("this returned a converted copy, which was thrown away", culprit.discarded))
    bug = next((bug for each in casts if (bug := hidden_bugs.behind(each))), None)
    if bug is not None:
        notes.append(Note(bug.explanation))
    finding = rule.draft(
        evidence,
        message,
        culprits=[each.operand for each in casts],
        others=[anchor] if anchor else [each for each in evidence.operands[:1] if each is not culprit],
        origin=origin.span if origin else None,
        got=culprit.dtype,
        wanted=dtype,
        notes=notes,
        advice=bug.advice if bug else f"make {source or name} {dtype} where it is made, or cast it before this line",
        fixes=bug.fixes if bug else _fixes(evidence, remedy, casts),
    )
    if bug is None and (early := early_casts.before_any_loss(casts[0])):
        fix = Fix("compute in floats from the start", early)
        is_best = dtype == "float32" and culprit.role is not Role.DESTINATION
        is_best = is_best and early_casts.may_lose_on_other_data(casts[0])
        first = [replace(fix, grade=Grade.IF_SAME)] if is_best else []
        finding = replace(finding, early_cast=early, fixes=(*first, *finding.fixes, fix))
    finding = keras_wrappers.blame_the_wrapper(finding, evidence)
    if bug is not None and not bug.is_harmless_now:
        return Verdict(finding, refusal=f"a cast would not give {name} the values that it should have")
    if culprit.role is Role.DESTINATION and culprit.is_view:
        return Verdict(finding, refusal=f"{name} is a view of another tensor, and cannot change its dtype alone")
    if culprit.role is Role.DESTINATION and (culprit.is_shared or culprit.requires_grad):
        tie = "shares its memory with another tensor" if culprit.is_shared else "is part of a gradient's computation"
        return Verdict(finding, refusal=f"{name} {tie}, and cannot change its dtype alone")
    return Verdict(finding, remedy)


def _casts(evidence: Evidence, remedy: Repair) -> list[Cast]:
    changed = {each.operand: each.dtype or "" for each in remedy.conversions}
    first, dtype = next(iter(changed.items()))
    is_key = evidence.operands[first].role in (Role.INDEX, Role.MASK) and not dtypes.is_float(dtype)
    right = [each for at, each in enumerate(evidence.operands) if at not in changed and each.dtype == dtype]
    anchor = None if is_key else max(right, key=remedies.firmness, default=None)
    return [
        cast_of(evidence, evidence.operands[at], origins.dtype_origin(evidence, evidence.operands[at]), wanted, anchor)
        for at, wanted in changed.items()
    ]


def _fixes(evidence: Evidence, remedy: Repair, casts: list[Cast]) -> Iterator[Fix]:
    culprit = casts[0].operand
    yield from assign_result(code_at(culprit.discarded))
    if remedy.result_dtype is not None:
        yield from unsupported_dtype.detour(evidence, casts, remedy.result_dtype)
    elif remedies.firmness(culprit) is Firmness.WEIGHT:
        # The model is right as it is, and only this use needs another form.
        yield from together([list(each.at_use()) for each in casts])
    else:
        yield from _negation(evidence, culprit)
        yield from hidden_bugs.floor_division(casts[0], Grade.KEEPS)
        yield from together([each.fixes() for each in casts])
        yield from _out_of_place(evidence, culprit)


def _negation(evidence: Evidence, culprit: Operand) -> Iterator[Fix]:
    use = routes.use_of(culprit)
    subtraction = use.parent if use is not None and culprit.dtype == "bool" else None
    if use is None or subtraction is None or not isinstance(node := subtraction.node, ast.BinOp):
        return
    if routes.parameter_with_other_callers(use):
        return  # they may pass a mask of floats, which has no `~`
    reads = downstream.reads_of_memory(subtraction, callers.index_around(evidence, subtraction))
    if any(isinstance(getattr(read.by.node, "op", None), ast.Add | ast.Sub) for read in reads):
        return  # the sum of two masks is their union, and no count
    if isinstance(node.op, ast.Sub) and subtraction.at(node.left).text == "1" and node.right is use.node:
        operand = (
            use.text if isinstance(use.node, (ast.Name, ast.Attribute, ast.Call, ast.Subscript)) else f"({use.text})"
        )
        yield Fix("invert a boolean mask with `~`", rewrites.replace_with(subtraction, f"~{operand}"), Grade.KEEPS)


def _out_of_place(evidence: Evidence, culprit: Operand) -> Iterator[Fix]:
    """`x /= 2` cannot change the dtype of `x`, and `x = x / 2` can."""
    statement = code_at(evidence.location)
    if statement is None or culprit.role is not Role.DESTINATION:
        return
    if isinstance(node := statement.node, ast.AugAssign) and isinstance(node.target, (ast.Name, ast.Attribute)):
        bound = definitions.binding_of(statement.at(node.target).text, statement)
        is_own = isinstance(bound, Binding) and not bound.path and not is_plain_reference(bound.value.node)
        is_seen_elsewhere = not is_own or culprit.is_view or culprit.is_shared
        grade = Grade.IF_SAME if is_seen_elsewhere else Grade.KEEPS  # no other name would see the new tensor
        yield Fix("compute a new tensor, which may have another dtype", rewrites.out_of_place(statement), grade)
