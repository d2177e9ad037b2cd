"""shape-mismatch: the operands' shapes do not fit. Only the author knows which axis is meant, so there is no patch."""

from miscast.model.evidence import Evidence
from miscast.model.facts import ShapeFault
from miscast.model.findings import Note
from miscast.model.operands import Operand, Role
from miscast.model.origins import How
from miscast.model.verdicts import Verdict
from miscast.rules.dialects import dialect_of
from miscast.rules.rule import Rule
from miscast.rules.shared import origins, wording
from miscast.source.files import code_at

RULE = Rule("shape-mismatch", "shape")
_STATES = ("hx", "hidden")
_PRODUCTS = ("matmul", "mm", "bmm", "mv")
_INNER_AXES = "the last axis of the left side must be as long as the right side's rows; one may need transposing"
_ADVICE_BY_MESSAGE = {
    "Expected hidden": (
        "the state must be (layers, batch, width) for this batch; a batch-first input needs `batch_first=True`"
    ),
    "scalar-output": (
        "a gradient needs a single number; reduce the output with `.mean()` or `.sum()`, or use `jax.jacobian`"
    ),
    "vmap got inconsistent": (
        "the mapped axes must have one size; give `None` in `in_axes` for an argument that is not batched"
    ),
    "more than 1 value per channel": "a batch of one has no statistics; pass `drop_last=True`, or call `model.eval()`",
    "to have non-zero size": "the tensor is empty, as after a filter that kept nothing; test `numel()` first",
    "contracting dimensions": _INNER_AXES,
}


@RULE.judges
def judge(evidence: Evidence, facts: ShapeFault) -> Verdict | None:
    shaped = [operand for operand in evidence.operands if operand.shape is not None]
    if all(operand.role is Role.WEIGHT for operand in shaped):
        return None
    if "more than 1 value per channel" in (evidence.message or ""):
        shaped = shaped[:1]  # the layer's own tensors fit
    culprit, other = _sides(shaped)
    name = wording.name_of(culprit, evidence)
    operation = f"`{evidence.layer}`" if evidence.layer and not evidence.is_direct else wording.operation_of(evidence)
    message = f"{name} has shape {wording.shape_text(culprit.shape)}, which "
    if other is None:
        message += f"does not fit {operation}"
    else:
        message += f"does not fit {wording.name_of(other, evidence)}, of shape {wording.shape_text(other.shape)}"
    # Views keep their history, so this is where the data came from, and not always where it got this shape.
    step = next((step for step in culprit.history if step.stack and step.how not in (How.MOVED, How.CAST)), None)
    origin = origins.origin_at(evidence, culprit, step).span if step else None
    if evidence.is_collating and origin in (None, evidence.location) and (returned := code_at(culprit.span)):
        origin = origins.array_source(returned, evidence.stack).span  # the loader made the tensor of an array
    otherwise = f"check what each axis of {name} means on its way to this line"
    finding = RULE.draft(
        evidence,
        message,
        culprits=[culprit],
        others=[other] if other else [],
        origin=origin,
        notes=[Note(f"{name} comes from here", origin)] if origin else [],
        advice=_advice(culprit, other, evidence) or facts.demand or otherwise,
    )
    return Verdict(finding, refusal="a shape cannot be repaired without knowing what each axis means")


def _sides(shaped: list[Operand]) -> tuple[Operand, Operand | None]:
    weight = next((each for each in shaped if each.role is Role.WEIGHT), None)
    data = [each for each in shaped if each.role is not Role.WEIGHT] or shaped
    named = [each for each in data[1:] if each.role is not Role.DATA or each.parameter in _STATES]
    if named:
        return named[0], data[0]
    if weight is not None and weight is not data[0] and data[0].parameter not in _STATES:
        return data[0], weight
    different = next((each for each in data[1:] if each.shape != data[0].shape), data[1] if len(data) > 1 else None)
    if different is None:
        return data[0], None
    is_computed = bool(different.history) and different.history[0].how is How.LAYER
    return (data[0], different) if is_computed else (different, data[0])


def _advice(culprit: Operand, other: Operand | None, evidence: Evidence) -> str | None:
    if evidence.is_collating:
        return "give all samples one shape in the dataset, or give the loader a `collate_fn` that pads them"
    if any(each.is_optimizer_state for each in evidence.operands):
        return "that state was made for another parameter; load it with the model that it was saved from, or start anew"
    for words, advice in _ADVICE_BY_MESSAGE.items():
        if words in (evidence.message or ""):
            return advice
    return _from_shapes(culprit, other, evidence) if other else None


def _from_shapes(culprit: Operand, other: Operand, evidence: Evidence) -> str | None:
    shape, wanted, dialect = culprit.shape or (), other.shape or (), dialect_of(evidence)
    if other.role is Role.WEIGHT and shape and dialect.weights_start_with_outputs:
        if len(wanted) > 2 and shape[-1] == wanted[1]:
            return f"the layer wants its {wanted[1]} channels before the other axes; use `permute` or `movedim`"
        if len(wanted) > 2:
            return f"the layer wants {wanted[1]} channels on the axis after the batch"
        if len(wanted) == 2 and evidence.operation == "linear":
            takes = f"the layer takes {wanted[1]} features, not {shape[-1]}"
            return f"{takes}; change its `in_features`, or reshape the input"
    if culprit.role is Role.INDEX and len(shape) == len(wanted) > 1:
        if 1 in shape[1:]:
            return f"class labels have no class axis; remove it with `.squeeze({shape.index(1, 1)})`"
        return "class labels are indices, one for each sample; for one-hot labels use `.argmax(dim=1)`"
    if _inner_axes_differ(evidence):
        return _INNER_AXES
    if shape == wanted:
        return None
    if [size for size in shape if size != 1] == [size for size in wanted if size != 1]:
        remedy = f"add it with {dialect.adds_an_axis}, or remove it with `squeeze`"
        return f"the shapes differ only by an axis of size 1; {remedy}"
    if sorted(map(str, shape)) == sorted(map(str, wanted)):
        return f"the shapes have the same sizes in another order; use {dialect.reorders_axes}"
    return None


def _inner_axes_differ(evidence: Evidence) -> bool:
    shapes = [operand.shape for operand in evidence.operands if operand.shape]
    if evidence.operation.strip("_") not in _PRODUCTS or len(shapes) != 2:
        return False
    columns, rows = shapes[0][-1], shapes[1][-2:][0]
    return None not in (columns, rows) and columns != rows
