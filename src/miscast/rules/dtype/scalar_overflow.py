"""scalar-overflow: a Python number does not fit the dtype of the tensor that it is written into."""

import ast
from collections.abc import Iterator

from miscast.model import dtypes
from miscast.model.evidence import Evidence
from miscast.model.facts import ScalarOverflow
from miscast.model.findings import Fix, Grade, Note
from miscast.model.verdicts import Verdict
from miscast.rules.rule import Rule
from miscast.rules.shared import origins, wording
from miscast.source import definitions, rewrites
from miscast.source.definitions import Binding
from miscast.source.files import Code, code_at
from miscast.source.flow import Hop, Tracer
from miscast.source.rewrites import Edits
from miscast.source.syntax import argument, arguments, callee_name, dotted_name, imports, keyword, root_name, spelled

RULE = Rule("scalar-overflow", "dtype")


@RULE.judges
def judge(evidence: Evidence, facts: ScalarOverflow) -> Verdict | None:
    if not evidence.operands or not dtypes.has_range(evidence.operands[0].dtype):
        return None
    culprit = evidence.operands[0]
    name, origin = wording.name_of(culprit, evidence), origins.dtype_origin(evidence, culprit)
    lowest, highest = dtypes.value_range(culprit.dtype)
    notes, fixes = [origins.dtype_note(name, origin, culprit)], list[Fix]()
    number, tensor = _number(evidence), code_at(culprit.span)
    if number is not None and tensor is not None and dtypes.is_float(culprit.dtype):
        sources = _sources(evidence, number)
        limits = [dtype for hop in sources if (dtype := _asked_about(hop))]
        if len(sources) == 1 and _is_negative_constant(sources[0]):
            fixes += _lowest_value(number, tensor)
        elif limits and len(limits) == len(sources):
            bound = definitions.binding_of(limits[0].text, limits[0])
            chosen = bound.value if isinstance(bound, Binding) else limits[0]
            text = f"the number is a limit of `{chosen.text}`, which is wider than {culprit.dtype}"
            notes.append(Note(text, chosen.span))
            fixes += _own_limits(limits, tensor)
    finding = RULE.draft(
        evidence,
        f"{name} is {culprit.dtype}, which holds only numbers from {lowest:.6g} to {highest:.6g}",
        culprits=[culprit],
        origin=origin.span if origin else None,
        got=culprit.dtype,
        notes=notes,
        advice="use a number that fits, such as `torch.finfo(x.dtype).min`, or a wider dtype",
        fixes=fixes,
    )
    return Verdict(finding, refusal=f"the number does not fit {culprit.dtype}")


def _number(evidence: Evidence) -> Code | None:
    call = code_at(evidence.location) if evidence.is_direct else None
    if call is None:
        return None
    if isinstance(call.parent_node, ast.Assign) and isinstance(call.node, ast.Subscript):
        return call.at(call.parent_node.value)
    return keyword(call, "value") or keyword(call, "fill_value") or next(reversed(arguments(call)), None)


def _sources(evidence: Evidence, number: Code) -> list[Hop]:
    """Where the trace of the number ends, or meets something other than a plain handing on."""

    def is_source(hop: Hop) -> bool:
        return _finfo_in(hop.code) is not None or isinstance(hop.code.node, (ast.UnaryOp, ast.BinOp))

    hops = list(Tracer(evidence.stack).back_from(number, stop=is_source))
    followed = {hop.towards_use.code for hop in hops if hop.towards_use}
    return [hop for hop in hops if hop.code not in followed]


def _is_negative_constant(source: Hop) -> bool:
    """A parameter, or a variable that is set twice, may stand for another number next time."""
    code = source.code
    is_negative = isinstance(code.node, ast.UnaryOp) and isinstance(code.node.op, ast.USub) and not _finfo_in(code)
    return is_negative and all(hop.binding and _is_only(hop.binding.target) for hop in source.route()[:-1])


def _is_only(target: Code) -> bool:
    return len(definitions.bindings_in(target.scope, target.text)) == 1


def _finfo_in(code: Code) -> Code | None:
    """The call in `finfo(dtype).min` or `-finfo(dtype).max`."""
    node = code.node.operand if isinstance(code.node, ast.UnaryOp) else code.node
    is_limit = isinstance(node, ast.Attribute) and node.attr in ("min", "max") and callee_name(node.value) == "finfo"
    return code.at(node.value) if is_limit and isinstance(node, ast.Attribute) else None


def _asked_about(hop: Hop) -> Code | None:
    """The dtype whose limit the hop takes, as the caller wrote it if a helper takes it."""
    finfo = _finfo_in(hop.code)
    dtype = argument(finfo, "type", 0) if finfo else None
    if dtype is None or hop.call is None or dtype.function is None:
        return dtype
    listed = [name for name in definitions.parameter_names(dtype.function) if name not in ("self", "cls")]
    return argument(hop.call.code, dtype.text, listed.index(dtype.text)) if dtype.text in listed else dtype


def _lowest_value(number: Code, tensor: Code) -> Iterator[Fix]:
    """A large negative constant in a masking call only means "as low as possible"."""
    is_an_output = any(isinstance(getattr(each.node, "func", None), ast.Name) for each in tensor.walk())
    name = None if is_an_output else dotted_name(tensor.node) or root_name(tensor.node)
    if name and name not in ("self", *imports(tensor.file)) and (finfo := spelled(number.file, "torch.finfo")):
        edits = rewrites.replace_with(number, f"{finfo}({name}.dtype).min")
        yield Fix("use the lowest number that the dtype holds", edits, Grade.KEEPS)


def _own_limits(asked: list[Code], tensor: Code) -> Iterator[Fix]:
    """Ask for the limits of the tensor's own dtype, where the tensor already exists."""
    name = dotted_name(tensor.node)
    if name is None or not all(_can_name(tensor, place) for place in asked):
        return
    summary, own = f"take the limit from the dtype of `{name}`", f"{name}.dtype"
    if len({place.text for place in asked}) == 1:
        yield Fix(summary, _rebind(asked, own, tensor), Grade.KEEPS)
    yield Fix(summary, tuple(edit for place in asked for edit in rewrites.replace_with(place, own)), Grade.KEEPS)


def _rebind(asked: list[Code], own: str, tensor: Code) -> Edits:
    """Correct a local variable that serves only to ask for limits, and move it down to where the tensor exists."""
    name, function = asked[0].text, tensor.function
    bound = definitions.bindings_in(function, name) if function else []
    if function is None or len(bound) != 1 or bound[0].path:
        return ()
    statement = bound[0].target.statement
    reads = [code for code in function.walk() if dotted_name(code.node) == name and code != bound[0].target]
    if not {_taker(code) for code in reads} <= {_taker(code) for code in asked}:
        return ()
    if _can_name(tensor, statement):
        return rewrites.replace_with(bound[0].value, own)
    first = min(reads, key=lambda code: code.span).statement
    if first.parent != statement.parent or not _can_name(tensor, first):
        return ()
    removed, inserted = rewrites.remove_statement(statement), rewrites.insert_before(first, f"{name} = {own}")
    return (*removed, *inserted) if removed and inserted else ()


def _taker(code: Code) -> str | None:
    call = code.enclosing(ast.Call)
    return callee_name(call.node) if call else None


def _can_name(tensor: Code, place: Code) -> bool:
    root = root_name(tensor.node) or ""
    is_alike = definitions.binding_of(root, place) == definitions.binding_of(root, tensor)
    return place.file is tensor.file and place.function == tensor.function and is_alike
