"""gpu-to-numpy: NumPy was asked to read a tensor that is on a GPU."""

import ast
from collections.abc import Iterator

from miscast.model import dtypes
from miscast.model.evidence import Evidence
from miscast.model.facts import GpuToNumpy
from miscast.model.findings import Fix, Grade
from miscast.model.operands import Operand
from miscast.model.verdicts import Conversion, Repair, Verdict
from miscast.rules.edits import aliasing, callers, variables
from miscast.rules.rule import Rule
from miscast.rules.shared import origins, routes, wording
from miscast.source import downstream, rewrites, upstream
from miscast.source.definitions import ELEMENT
from miscast.source.files import Code, code_at
from miscast.source.flow import Tracer
from miscast.source.syntax import arguments, called_import, callee_name, dotted_name, given_to, spelled

RULE = Rule("gpu-to-numpy", "device")
# NumPy's functions that PyTorch has under the same name, with the same meaning for one argument.
_REDUCTIONS = ("sum", "mean", "prod", "max", "min")
_ELEMENTWISE = ("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "square", "abs", "sin", "cos", "tan", "tanh")


@RULE.judges
def judge(evidence: Evidence, facts: GpuToNumpy) -> Verdict | None:
    if not evidence.operands:
        return None
    culprit = evidence.operands[0]
    name = wording.name_of(culprit, evidence)
    step = next((step for step in culprit.history if step.stack), None)
    origin = origins.origin_at(evidence, culprit, step) if step else None
    finding = RULE.draft(
        evidence,
        f"{name} is on {culprit.device}, where NumPy cannot read it",
        culprits=[culprit],
        origin=origin.span if origin else None,
        got=culprit.device,
        wanted="cpu",
        notes=[origins.device_note(name, origin, culprit.device)],
        advice="copy it to the CPU with `.cpu()` first, or take a number out of it with `.item()`",
        fixes=_fixes(evidence, culprit),
    )
    return Verdict(finding, Repair((Conversion(0, device="cpu"),)))


def _fixes(evidence: Evidence, culprit: Operand) -> Iterator[Fix]:
    suffix = ".detach().cpu()" if culprit.requires_grad else ".cpu()"
    use, failed = routes.use_of(culprit), code_at(evidence.location)
    cuts_gradient = culprit.requires_grad and failed is not None and _may_reach_a_loss(evidence, failed)
    loses_writes = use is not None and failed is not None and aliasing.writes_through(evidence, failed, use)
    grade = Grade.UNSAFE if cuts_gradient or loses_writes else Grade.EXACT
    if failed is not None and cuts_gradient:
        yield from _stay_in_torch(failed, is_collection=use is None)
    if use is not None and failed is not None:
        if not upstream.may_be_no_tensor(use, callers.index_around(evidence, use)):
            yield from _array_to_tensor(use, failed, culprit)
        if evidence.operation != "numpy" and isinstance(failed.node, ast.Call):
            yield Fix("copy the tensors to the CPU first", _move_arguments(evidence, failed, use, suffix), grade)
        yield Fix("copy it to the CPU first", callers.guarded(evidence, use, suffix), grade)
    elif (holder := code_at(culprit.span)) is not None:
        collected = _when_collected(evidence, culprit, holder, ".item()" if culprit.shape == () else suffix)
        yield from (fix.at_most(grade) for fix in collected)
        if (
            len(culprit.path) == 1
            and isinstance(culprit.path[0], int)
            and (test := spelled(holder.file, "torch.is_tensor"))
        ):
            edits = rewrites.surround(holder, f"[item{suffix} if {test}(item) else item for item in ", "]")
            is_given = failed is not None and holder in arguments(failed)
            yield Fix("copy the tensors to the CPU for this use", edits if is_given else (), grade)


def _may_reach_a_loss(evidence: Evidence, value: Code) -> bool:
    """Then detaching it would stop some parameter's training. What is returned to a library may be a loss too."""
    index = callers.index_around(evidence, value)
    reads = downstream.reads(value, index, lambda read: False, through_layers=True)
    return any(
        read.is_unknown or callee_name(read.by.node) in ("backward", "grad") or isinstance(read.by.node, ast.Return)
        for read in reads
    )


def _stay_in_torch(call: Code, is_collection: bool) -> Iterator[Fix]:
    """NumPy would lose the gradient, and PyTorch has the same function."""
    library, _, name = called_import(call).rpartition(".")
    node, twin = call.node, spelled(call.file, f"torch.{name}")
    if library != "numpy" or twin is None or not isinstance(node, ast.Call) or len(node.args) != 1 or node.keywords:
        return
    edits = rewrites.replace_with(call.at(node.func), twin)
    if is_collection and name in _REDUCTIONS and (stack := spelled(call.file, "torch.stack")):
        edits += rewrites.surround(arguments(call)[0], f"{stack}(", ")")
    elif is_collection or name not in (*_REDUCTIONS, *_ELEMENTWISE):
        return
    yield Fix(f"use `{twin}`, which keeps the gradient", edits, Grade.KEEPS)


def _move_arguments(evidence: Evidence, call: Code, use: Code, suffix: str) -> rewrites.Edits:
    """The call would stop at each of its GPU tensors in turn."""
    on_gpu = {each.name for each in variables.visible(evidence, call) if each.kind == "tensor" and each.device != "cpu"}
    moved = [use, *(each for each in arguments(call) if each != use and dotted_name(each.node) in on_gpu)]
    return tuple(
        edit for each in sorted(moved, key=lambda code: code.span) for edit in callers.guarded(evidence, each, suffix)
    )


def _array_to_tensor(use: Code, failed: Code, culprit: Operand) -> Iterator[Fix]:
    """In `tensor * array` it is the array that should change, so that the result stays on the GPU."""
    node, convert = failed.node, spelled(failed.file, "torch.as_tensor")
    if isinstance(node, ast.BinOp) and convert and dotted_name(use.node):
        array = failed.at(node.right if node.left is use.node else node.left)
        # The array keeps its precision, as it does on a CPU, wherever the device has float64.
        has_to_narrow = dtypes.is_float(culprit.dtype) and str(culprit.device).startswith("mps")
        dtype = f", dtype={use.text}.dtype" if has_to_narrow else ""
        yield Fix(
            "make the array a tensor on the same device",
            rewrites.surround(array, f"{convert}(", f"{dtype}, device={use.text}.device)"),
            Grade.KEEPS,
        )


def _when_collected(evidence: Evidence, culprit: Operand, collection: Code, suffix: str) -> Iterator[Fix]:
    """The tensor is one of many in a list, so convert each as it goes in."""
    summary = "collect plain values, and not GPU tensors"
    path = tuple(key if isinstance(key, str) else ELEMENT for key in culprit.path)
    for hop in Tracer(evidence.stack).back_from(collection, path, stop=lambda hop: hop.is_value):
        parent = hop.code.parent_node or hop.code.node
        if hop.is_value and (callee_name(parent) == "append" or isinstance(parent, (ast.ListComp, ast.List))):
            yield Fix(summary, rewrites.append(hop.code, suffix), Grade.KEEPS)
    for extension in given_to(collection.scope, f"{collection.text}.extend"):
        yield Fix(summary, rewrites.append(extension, ".tolist()"), Grade.KEEPS)
