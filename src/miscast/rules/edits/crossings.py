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
from miscast.rules.edits.early_casts import settles_its_dtype
from miscast.rules.edits.missed_steps import MissedStep
from miscast.rules.shared import origins, routes
from miscast.source import downstream, rewrites
from miscast.source.files import Code, code_at
from miscast.source.flow import Tracer
from miscast.source.syntax import arguments, called_import, callee_name, dotted_name, keyword, root_name, words_in

_BITWISE = re.compile(r"[ri]?(and|or|xor|invert|[lr]shift)|bitwise.*")
_MAKING_REAL = re.compile(r"abs(olute)?|angle|norm|view_as_real|real|imag|conj.*|i?[rh]fft[2n]?|i?fft[2n]?|istft")
_GIVING_POSITIONS = re.compile(r"arg_?(max|min|sort)|max|min|top_?k(v2)?|sort|median|kthvalue|multinomial")
_KEEPING_POSITIONS = re.compile(r"eq|interpolate|sample|resize|cat|stack|pack|where|select|item|put")
_SMOOTHING = re.compile(r"scipy\.ndimage\..*(gaussian_\w+|uniform_filter(1d)?)")
_COUNTING = ("sum", "mean", "count_nonzero", "nonzero", "any")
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
    if source := _source_of_extremes(cast):
        explanation = f"these are the values that `{source}` found, and not their positions"
        yield MissedStep(explanation, "take its second result, `indices`")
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
    if use is not None and dtypes.is_integer(cast.dtype) and (inversion := _inversion_after(cast, use)):
        explanation = f"as {cast.dtype}, `{inversion.text}` would give -1 and -2, which both count as true"
        yield MissedStep(explanation, "keep the flags bool, and cast the integers that they meet to bool")
    if _is_a_counted_difference(cast):
        explanation = "the difference is -1 where only the second flag is set, and that would be counted too"
        yield MissedStep(explanation, "write `a & ~b` for what only `a` has, or `a ^ b` for where the two differ")


def _inversion_after(cast: Cast, use: Code) -> Code | None:
    """A `~` that the operand goes on to, as the carry of a loop does."""
    tracer = Tracer(cast.evidence.stack)
    inversions = (
        use.at(each) for each in use.file.nodes(ast.UnaryOp) if isinstance(getattr(each, "op", None), ast.Invert)
    )
    return next(
        (each for each in inversions if any(hop.code == use for hop in tracer.back_from(each, stop=settles_its_dtype))),
        None,
    )


def _is_a_counted_difference(cast: Cast) -> bool:
    """Of two masks. Its sign does no harm where `abs` or a square comes first."""
    call, kinds = code_at(cast.evidence.location), [each.dtype for each in cast.evidence.operands]
    if call is None or _name_of_the_call(cast) not in ("sub", "subtract") or kinds != ["bool", "bool"]:
        return False
    reads = downstream.reads_of_memory(call, callers.index_around(cast.evidence, call))
    return any(callee_name(read.by.node) in _COUNTING for read in reads)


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
    if smoothing := _smoothing_behind(cast):
        explanation = f"`{smoothing}` keeps the dtype of its input, so it has already dropped the fractions"
        yield MissedStep(explanation, f"give `{smoothing}` floats")
    if _weighs_its_own_loss(cast):
        explanation = "these are the loss's own class labels, and each loss would be weighted by its class's number"
        yield MissedStep(explanation, "multiply by a mask or by weights")
    if operand.dtype not in _STORAGE or anchor is None or (operand.values and operand.values.magnitude <= 1):
        return
    advice = "scale the values as they are converted"
    takes_a_signal = anchor.role is Role.WEIGHT or _name_of_the_call(cast) == "stft"
    if _was_quantized(cast):
        yield MissedStep(f"floats were scaled to fit {operand.dtype}, and a cast would not scale them back", advice)
    elif _is_a_mask_image(cast):
        yield MissedStep("this mask runs up to 255, and would multiply the other values by as much", advice)
    elif takes_a_signal and operand.values and operand.values.magnitude > 255:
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


def _source_of_extremes(cast: Cast) -> str | None:
    """The call whose first result, as in `scores.max(1)[0]`, is used as indices."""
    use = code_at(cast.operand.span) if cast.operand.role is Role.INDEX else None
    for hop in Tracer(cast.evidence.stack).back_from(use, stop=lambda hop: routes.computes(hop, None)) if use else ():
        is_first = hop.path[:1] == (0,) or getattr(hop.code.parent_node, "attr", None) == "values"
        if is_first and (name := callee_name(hop.code.node)) in ("topk", "top_k", "max", "min"):
            return name
    return None


def _smoothing_behind(cast: Cast) -> str | None:
    """Pixels are left out, since a blurred picture is meant to be rounded."""
    use = code_at(cast.operand.span) if cast.operand.dtype != "uint8" else None
    calls = (hop.code for hop in Tracer(cast.evidence.stack).back_from(use, stop=settles_its_dtype)) if use else ()
    found = (call for call in calls if _SMOOTHING.fullmatch(called_import(call)) and not keyword(call, "output"))
    return next((callee_name(call.node) for call in found), None)


def _weighs_its_own_loss(cast: Cast) -> bool:
    use, other = routes.use_of(cast.operand), code_at(cast.anchor.span) if cast.anchor else None
    values = cast.operand.values
    if use is None or other is None or not _is_a_product(cast) or (values is not None and values.binary):
        return False
    hops = Tracer(cast.evidence.stack).back_from(other, stop=lambda hop: routes.computes(hop, None))
    losses = (hop.code for hop in hops if re.search("sparse.*entropy", callee_name(hop.code.node) or ""))
    given = (each for loss in losses for each in (*arguments(loss), keyword(loss, "labels"), keyword(loss, "y_true")))
    return any(each is not None and each.text == use.text for each in given)


def _is_a_mask_image(cast: Cast) -> bool:
    use, values = code_at(cast.operand.span), cast.operand.values
    if use is None or values is None or values.highest != 255 or not _is_a_product(cast):
        return False
    is_scaled_here = cast.anchor is not None and not cast.anchor.shape
    return not is_scaled_here and not words_in(use.node).isdisjoint({"mask", "masks", "alpha", "matte"})


def _is_a_product(cast: Cast) -> bool:
    return _name_of_the_call(cast) in ("mul", "multiply")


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
