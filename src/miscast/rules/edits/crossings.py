"""A cast between flags, integers, floats and complex numbers also changes what the numbers stand for.

Each kind of crossing has its ordinary uses, and outside them the cast is in doubt.
"""

import ast
import re
from collections.abc import Iterator

from miscast.model import dtypes
from miscast.model.operands import Role
from miscast.model.origins import How
from miscast.rules.edits import callers
from miscast.rules.edits.casts import Cast
from miscast.rules.edits.missed_steps import MissedStep
from miscast.rules.shared import origins, routes
from miscast.source import downstream, rewrites
from miscast.source.files import Code, code_at
from miscast.source.flow import Tracer
from miscast.source.syntax import arguments, callee_name, dotted_name, root_name

_BITWISE = re.compile(r"[ri]?(and|or|xor|invert|[lr]shift)|bitwise.*")
_MAKING_REAL = re.compile(r"abs(olute)?|angle|norm|view_as_real|real|imag|conj.*|i?[rh]fft[2n]?|i?fft[2n]?|istft")
_GIVING_POSITIONS = re.compile(r"arg_?(max|min|sort)|max|min|top_?k(v2)?|sort|median|kthvalue|multinomial")
_KEEPING_POSITIONS = re.compile(r"eq|interpolate|sample|resize|cat|stack|pack|where|select|item|put")
_STORAGE = ("int8", "uint8", "int16", "uint16")


def doubt_about(cast: Cast) -> MissedStep | None:
    before, after = cast.operand.dtype, cast.dtype
    if dtypes.is_complex(after) and not dtypes.is_complex(before):
        doubts = _of_complex_numbers(cast)
    elif dtypes.is_float(before) and dtypes.is_integer(after):
        doubts = _of_integers(cast)
    elif before == "bool":
        doubts = _of_flags(cast)
    elif dtypes.is_integer(before) and dtypes.is_float(after):
        doubts = _of_amounts(cast)
    else:
        return None
    return next(doubts, None)


def _of_complex_numbers(cast: Cast) -> Iterator[MissedStep]:
    """They are meant where the program made them itself, or goes on to treat the result as complex."""
    origin = origins.dtype_origin(cast.evidence, cast.anchor) if cast.anchor else None
    call, advice = code_at(cast.evidence.location), "take `.abs()` or `.real` of the complex operand"
    if cast.operand.role is Role.WEIGHT and not cast.evidence.is_direct:
        yield MissedStep("a complex layer would give complex results", f"{advice}, or build the layer as {cast.dtype}")
    elif call is not None and origin is not None and origin.step.how is How.COMPUTED:
        is_a_transform = re.search("fft|stft|eig", origin.step.operation)
        reads = downstream.reads(call, callers.index_around(cast.evidence, call), lambda _: False, through_layers=True)
        if is_a_transform and not any(map(_takes_complex, [call, *(read.by for read in reads)])):
            yield MissedStep("the result would be complex, and nothing takes its magnitude or its parts", advice)


def _takes_complex(code: Code) -> bool:
    names = (getattr(each, "attr", None) or getattr(each, "id", "") for each in _around(code))
    return any(_MAKING_REAL.fullmatch(name) for name in names if name)


def _around(code: Code) -> Iterator[ast.AST]:
    """What is called here, and the attributes that are taken of the result or of an operand's variable."""
    yield getattr(code.node, "func", code.node)
    yield from (each.node for each in code.ancestors() if isinstance(each.node, ast.Attribute))
    targets = {dotted_name(each) for each in getattr(code.statement.node, "targets", ())} - {None}
    yield from (each for each in code.file.nodes(ast.Attribute) if dotted_name(getattr(each, "value", each)) in targets)


def _of_integers(cast: Cast) -> Iterator[MissedStep]:
    """Floats stand for positions, labels, counts and flags, and not for patterns of bits."""
    values, operation = cast.operand.values, code_at(cast.evidence.location)
    if not _BITWISE.fullmatch(_name_of_the_call(cast)) or (values is not None and values.binary):
        return
    advice = "check the operator, or keep these values in integers from the start"
    if operation is not None and isinstance(getattr(operation.node, "op", None), ast.BitXor):
        advice = "a power is written `**`"
    elif operation is not None and isinstance(operation.parent_node, ast.Compare):
        advice = "put the comparison in parentheses, since `&` and `|` bind more tightly"
    yield MissedStep("the operator works on bits, and these floats are no flags", advice)


def _of_flags(cast: Cast) -> Iterator[MissedStep]:
    use = routes.use_of(cast.operand)
    minus = use.parent if use is not None and _name_of_the_call(cast) == "neg" else None
    if use is not None and minus is not None and isinstance(minus.node, ast.UnaryOp):
        edits = rewrites.replace_with(minus, f"~{minus.text[1:]}")
        yield MissedStep("`-` would give 0 and -1, and not the opposite flags", "invert flags with `~`", edits)


def _of_amounts(cast: Cast) -> Iterator[MissedStep]:
    """Floats say how much. Integers may also say which one, or be a code that has to be scaled."""
    operand, anchor = cast.operand, cast.anchor
    if source := _source_of_positions(cast):
        explanation = f"these are positions from `{source}`, which are no amounts and have no gradient"
        yield MissedStep(explanation, "give the values themselves, or look the positions up")
    if _is_a_column_of_classes(cast):
        explanation = "these look like the numbers of classes, and would be repeated for every class"
        yield MissedStep(explanation, "encode them with `one_hot`")
    if other := _updated_in_its_place(cast):
        explanation = f"the gradient would be taken for this argument, and it updates `{other}`"
        yield MissedStep(explanation, "choose the argument with `argnums`")
    if operand.dtype not in _STORAGE or anchor is None or (operand.values and operand.values.magnitude <= 1):
        return
    advice = "scale the values as they are converted"
    if _was_quantized(cast):
        yield MissedStep(f"floats were scaled to fit {operand.dtype}, and a cast would not scale them back", advice)
    elif anchor.role is Role.WEIGHT and operand.values and operand.values.magnitude > 255:
        yield MissedStep(f"its values run up to {operand.values.magnitude:.0f}, like unscaled samples", advice)
    elif _name_of_the_call(cast) in ("sub", "subtract") and anchor.values and 0 < anchor.values.magnitude < 1:
        yield MissedStep("what is subtracted is below 1, as the mean of values that are scaled to [0, 1] is", advice)


def _source_of_positions(cast: Cast) -> str | None:
    step, use = cast.origin.step if cast.origin else None, code_at(cast.operand.span)
    if step is None or step.how is not How.COMPUTED or not _GIVING_POSITIONS.fullmatch(step.operation.lower()):
        return None
    if use is None or cast.operand.role is not Role.DATA or _KEEPING_POSITIONS.search(_name_of_the_call(cast)):
        return None
    hops = Tracer(cast.evidence.stack).back_from(use, stop=lambda hop: routes.computes(hop, None))
    last_steps = (callee_name(hop.code.node) or "" for hop in hops if routes.computes(hop, None))
    return step.operation if all(map(_GIVING_POSITIONS.fullmatch, last_steps)) else None


def _is_a_column_of_classes(cast: Cast) -> bool:
    shape, values, other = cast.operand.shape, cast.operand.values, cast.anchor.shape if cast.anchor else None
    if not (shape and values and other) or shape[-1] != 1 or shape[:-1] != other[:-1]:
        return False
    is_combined = _name_of_the_call(cast) in ("mul", "multiply", "sub", "subtract")
    return is_combined and not values.binary and (values.lowest, values.highest + 1) == (0, other[-1])


def _updated_in_its_place(cast: Cast) -> str | None:
    """In `b = b - rate * grad(f)(a, b)`, the name `b` if the operand is `a`."""
    call, use = code_at(cast.evidence.location), code_at(cast.operand.span)
    if call is None or use is None or not _name_of_the_call(cast).endswith("grad"):
        return None
    reads = downstream.reads(call, callers.index_around(cast.evidence, call), lambda _: False)
    statements = {code.statement.node for code in (call, *(read.by for read in reads))}
    stores = (each for statement in statements for each in ast.walk(statement) if isinstance(each, ast.Name))
    updated = {each.id for each in stores if isinstance(each.ctx, ast.Store)}
    others = (root_name(each.node) for each in arguments(call))
    return None if root_name(use.node) in updated else next((name for name in others if name in updated), None)


def _was_quantized(cast: Cast) -> bool:
    made = cast.origin.code if cast.origin and cast.origin.step.how in (How.CAST, How.MOVED) else None
    if made is None or not any(dtypes.is_float(step.dtype) for step in cast.operand.history):
        return False
    hops = Tracer().back_from(made, stop=lambda hop: bool(hop.path))
    return any(isinstance(getattr(hop.code.node, "op", None), ast.Mult | ast.Div) for hop in hops)


def _name_of_the_call(cast: Cast) -> str:
    return cast.evidence.operation.strip("_").lower()
