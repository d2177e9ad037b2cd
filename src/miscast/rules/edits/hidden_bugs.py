"""Dtype faults that a cast would silence without curing."""

import ast
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from miscast.model import dtypes
from miscast.model.facts import DtypeFault
from miscast.model.findings import Fix, Grade, unsafe
from miscast.model.operands import Role
from miscast.model.origins import How
from miscast.model.places import Edit
from miscast.rules.edits import callers, crossings, masks, missed_steps, swaps, variables
from miscast.rules.edits.casts import Cast
from miscast.rules.shared import origins, remedies, routes, spelling, wording
from miscast.source import downstream, rewrites
from miscast.source.files import Code, code_at
from miscast.source.flow import Tracer
from miscast.source.syntax import argument, called_import, callee_name, dotted_name, number_in, receiver, words_in

_MANY_FLAGS = 8  # so many indices into as many rows are not all 0 or 1 by chance
_DARK_PIXEL = 16  # a grid of smaller numbers is likelier a board than a picture
_NAMES_OF_COUNTS = {"len", "lens", "length", "lengths", "idx", "index", "indices"}
_NAMES_OF_INDICES = {"id", "ids", "idx", "index", "indices"}
_ROUNDING = ("round", "floor", "ceil", "trunc", "sign")
_ARITHMETIC = ("mul", "div", "add", "sub", "clamp", "clip", "log", "log2", "log10", "sqrt")
_TAKING_COUNTS = ("range", "arange", "view", "reshape", "narrow", "split", "pack_padded_sequence", "ctc_loss")
_LOSSES_OF_CLASSES = ("cross_entropy", "nll_loss", "kl_div")
_INTEGER_MEANS = ("tensorflow.reduce_mean", "tensorflow.math.reduce_mean")


@dataclass(frozen=True)
class HiddenBug:
    explanation: str
    advice: str
    fixes: list[Fix] = field(default_factory=list)
    is_harmless_now: bool = False  # these particular values survive, so the run may go on


def behind(cast: Cast) -> HiddenBug | None:
    if isinstance(cast.evidence.facts, DtypeFault) and cast.evidence.facts.is_not_trainable:
        explanation = "it looks like a counter, a key or data, which would be trained if it were a float"
        return HiddenBug(explanation, "keep it out of the argument that is differentiated, or pass `allow_int=True`")
    checks = (
        _unfit_for_the_loss,
        _mask_or_indices,
        _flags_as_a_bias,
        _opposite_mask,
        _ids_in_a_float,
        _fractions_against_labels,
        _truncated_mean,
        _truncated_earlier,
        _unscaled_pixels,
        _other_division,
        _doubles_into_blank_floats,
        _lossy,
        _integers_into_blank_floats,
        _missed_step,
    )
    return next((bug for check in checks if (bug := check(cast))), None)


def floor_division(cast: Cast, grade: Grade) -> Iterator[Fix]:
    code = cast.origin.code if cast.origin and cast.origin.step.how is How.COMPUTED else None
    if not dtypes.is_integer(cast.dtype):
        return
    if code is not None and isinstance(code.node, ast.BinOp) and _divides(code, ast.Div):
        yield Fix("divide with `//`, which keeps integers", _with_operator(code, "/", "//"), grade)


def _missed_step(cast: Cast) -> HiddenBug | None:
    if (step := missed_steps.before(cast) or swaps.behind(cast) or crossings.doubt_about(cast)) is None:
        return None
    fixes = [Fix(step.advice, step.edits), *unsafe(cast.at_use())]
    return HiddenBug(step.explanation, step.advice, [fix for fix in fixes if fix.edits], is_harmless_now=True)


def _unfit_for_the_loss(cast: Cast) -> HiddenBug | None:
    """A classifier's loss takes scores first, and floats as its target only if they are probabilities."""
    operand, values = cast.operand, cast.operand.values
    is_of_classes = any(name in cast.evidence.operation for name in _LOSSES_OF_CLASSES)
    if not is_of_classes or dtypes.is_float(operand.dtype) or not dtypes.is_float(cast.dtype):
        return None
    if operand.parameter == "input":
        explanation = "a loss takes the model's scores first, and these are labels or decisions, with no gradient"
        return HiddenBug(explanation, "give the model's output first, and the labels second", unsafe(cast.at_use()))
    if operand.parameter == "target" and values is not None and not values.binary and operand.dtype != "uint8":
        explanation = f"its values run from {values.lowest:.0f} to {values.highest:.0f}, and as floats they would be "
        advice = "give targets between 0 and 1, or class indices without the axis of the classes"
        return HiddenBug(f"{explanation}taken for probabilities", advice, unsafe(cast.at_use()), True)
    return None


def _mask_or_indices(cast: Cast) -> HiddenBug | None:
    operand = cast.operand
    if operand.role is not Role.INDEX or not dtypes.is_float(operand.dtype) or cast.dtype != "bool":
        return None
    integers = sorted(filter(dtypes.is_integer, remedies.accepted_for(operand, cast.evidence)))
    count = math.prod(size or 1 for size in operand.shape or ())
    was_a_mask = count > 2 and any(step.dtype == "bool" for step in operand.history)
    words = words_in(use.node) if (use := code_at(operand.span)) else set()
    is_named_as_indices = "mask" not in words and not _NAMES_OF_INDICES.isdisjoint(words)
    if not integers or was_a_mask or (count >= _MANY_FLAGS and not is_named_as_indices):
        return None
    fixes = unsafe([*cast.at_use(), *replace(cast, dtype=integers[-1]).at_use()])
    explanation = "its zeros and ones fit both as a mask and as indices, and the two select different elements"
    return HiddenBug(explanation, f"make it bool if it is a mask, or {integers[-1]} if it holds indices", fixes, True)


def _flags_as_a_bias(cast: Cast) -> HiddenBug | None:
    operand = cast.operand
    is_flags = operand.role is Role.MASK and remedies.holds_flags(operand)
    if not (is_flags and dtypes.is_float(cast.dtype) and "bool" in remedies.accepted_for(operand, cast.evidence)):
        return None
    fixes = unsafe(replace(cast, dtype="bool").at_use())
    explanation = "a mask of floats is added to the scores, so its zeros and ones would hide nothing"
    return HiddenBug(explanation, "make it bool, and check whether True means keep or hide in this call", fixes, True)


def _opposite_mask(cast: Cast) -> HiddenBug | None:
    """A tokenizer marks the real tokens, and some calls take True for those to ignore."""
    use, wanted = routes.use_of(cast.operand), masks.wanted_by(cast.evidence)
    if use is None or cast.dtype != "bool" or wanted is None:
        return None
    meant = masks.meaning_of(use, Tracer(cast.evidence.stack))
    # A layer's caller never sees the fill, so there it takes a sign in the source to trust the mask.
    if meant == wanted or (meant is None and cast.evidence.is_direct):
        return None
    fixes = [Fix(f"mark what to {wanted}", rewrites.append(use, ".eq(0)"))]
    explanation = f"its ones may mark what to {meant or 'keep'}, and here True means {wanted}"
    return HiddenBug(explanation, f"give a bool mask that is True at the places to {wanted}", fixes, True)


def _truncated_mean(cast: Cast) -> HiddenBug | None:
    """TensorFlow's mean of integers is an integer."""
    if not (dtypes.is_integer(cast.operand.dtype) and dtypes.is_float(cast.dtype)):
        return None
    route, use = cast.origin.route if cast.origin else (), routes.use_of(cast.operand)
    way = [*(hop.code for hop in route), *([use] if use else [])]
    at, mean = next(((at, code) for at, code in enumerate(way) if called_import(code) in _INTEGER_MEANS), (0, None))
    averaged = mean and argument(mean, "input_tensor", 0)
    if averaged is None:
        return None
    is_alone = mean == use or (routes.is_untouched(route[at:]) and not routes.has_other_readers(route[at:]))
    edits = spelling.cast(averaged, cast.dtype, None, cast.evidence.framework)
    fix = Fix(f"cast to {cast.dtype} before the mean", edits, Grade.RESTORES if is_alone else Grade.UNSAFE)
    explanation = "a mean of integers has lost its fraction, and a cast afterwards would not restore it"
    return HiddenBug(explanation, f"cast the values to {cast.dtype} before the mean is taken", [fix])


def _ids_in_a_float(cast: Cast) -> HiddenBug | None:
    operand = cast.operand
    if operand.role is not Role.INDEX or not dtypes.is_float(operand.dtype):
        return None
    limit, values = dtypes.exact_integer_limit(operand.dtype), operand.values
    is_intact = values is not None and values.magnitude < limit  # the next number is rounded to the limit
    if (values and not values.whole) or (operand.dtype not in dtypes.HALF and (is_intact or values is None)):
        return None
    explanation = f"{operand.dtype} holds whole numbers exactly only up to {limit}, so larger ids "
    explanation += "would be rounded" if is_intact else "have already been rounded, and no cast can bring them back"
    fixes = [replace(fix, grade=Grade.RESTORES) for fix in cast.at_origin()]
    code = cast.origin.code if cast.origin and cast.origin.is_written_out else None
    declared = spelling.declaration_in(code) if code is not None else None
    if not fixes and declared is not None and declared.argument is not None:
        fixes = [Fix("leave the dtypes of the batch alone", rewrites.remove_argument(declared.call, declared.argument))]
    return HiddenBug(explanation, "keep ids as integers, and cast only the floating-point tensors", fixes, is_intact)


def _fractions_against_labels(cast: Cast) -> HiddenBug | None:
    values = cast.anchor.values if cast.anchor else None
    if "equal" not in cast.evidence.operation.lower() or values is None or values.whole:
        return None
    if dtypes.is_float(cast.operand.dtype):
        return None
    explanation = f"the other side holds fractions such as {values.fraction:.4g}, which equal no whole number"
    return HiddenBug(explanation, "apply a threshold or `argmax` before the comparison")


def _truncated_earlier(cast: Cast) -> HiddenBug | None:
    operand, origin = cast.operand, cast.origin
    if origin is None or origin.step.how not in (How.CAST, How.MOVED) or not dtypes.is_integer(operand.dtype):
        return None
    if origin.code is not None and origin.code == code_at(cast.evidence.location):
        return None  # an earlier repair of this call, which computed in floats
    earlier = operand.history[operand.history.index(origin.step) + 1 :]
    was_float = bool(earlier) and dtypes.is_float(earlier[0].dtype)
    is_labels = operand.role is Role.TARGET and operand.values is not None and operand.values.binary
    declared = spelling.declaration_in(origin.code) if origin.code else None
    is_quantized = operand.dtype in ("uint8", "int8") and not (
        origin.is_written_out and not (declared and declared.dtype)
    )
    if not was_float or not dtypes.is_float(cast.dtype) or is_labels or is_quantized:
        return None
    made_by = _steps_before(origin.code)
    if any(callee_name(node) in _ROUNDING for node in made_by):
        return None  # the program wants whole numbers there
    explanation = "that cast cuts off any fractions and any gradient, and casting back would not restore them"
    # `(x / width).long()` puts values into bins on purpose.
    is_computed = any(isinstance(node, ast.BinOp) or callee_name(node) in _ARITHMETIC for node in made_by)
    is_accident = earlier[0].how is not How.LAYER and not is_computed
    is_accident = is_accident and not routes.has_other_readers(origin.route)
    fixes = [replace(fix, grade=Grade.RESTORES if is_accident else Grade.UNSAFE) for fix in cast.at_origin()]
    return HiddenBug(explanation, f"remove the cast to {operand.dtype}", fixes)


def _steps_before(cast: Code | None) -> list[ast.AST]:
    """The expressions that the cast's operand is computed by, back to the batch that it may be a part of."""
    source = receiver(cast) if cast else None
    return [hop.code.node for hop in Tracer().back_from(source, stop=lambda hop: bool(hop.path))] if source else []


def _other_division(cast: Cast) -> HiddenBug | None:
    """Integers that have to be floats straight after a division may only show that it is of the wrong kind."""
    if not (dtypes.is_integer(cast.operand.dtype) and dtypes.is_float(cast.dtype)):
        return None
    use = code_at(cast.operand.span)
    hops = Tracer(cast.evidence.stack).back_from(use, stop=lambda hop: routes.computes(hop, None)) if use else ()
    if floored := next((hop.code for hop in hops if _divides(hop.code, ast.FloorDiv)), None):
        fixes = [Fix("divide with `/`", _with_operator(floored, "//", "/")), *unsafe(cast.fixes())]
        advice = "divide with `/` if the fractions matter, or else cast the quotient"
        return HiddenBug("`//` has dropped the fractions, and a cast would not restore them", advice, fixes, True)
    divided = next((each for each in _true_divisions(cast) if _is_of_a_count(cast, each)), None)
    if divided is None or cast.operand.dtype == "uint8":
        return None
    fixes = [*unsafe(cast.fixes()), Fix("divide with `//`", _with_operator(divided, "/", "//"))]
    advice = "divide with `//` if it is to stay an integer, or else make it a float from the start"
    return HiddenBug("`/` gives floats, even of integers", advice, fixes, True)


def _true_divisions(cast: Cast) -> list[Code]:
    """Those whose quotient takes the place of the integers: by `/=`, or as what a JAX loop carries."""
    if cast.evidence.framework != "jax" or cast.anchor is None:
        update = code_at(cast.evidence.location)
        return [update] if update and isinstance(update.node, ast.AugAssign) and _divides(update, ast.Div) else []
    carried, made = code_at(cast.anchor.span), cast.origin.code if cast.origin else None
    way = [carried] if carried else []
    if carried and made and spelling.declaration_in(made):  # a bare `0` may as well start a search among floats
        way = [hop.code for hop in Tracer(cast.evidence.stack).back_from(carried)]
    return [code for code in way if _divides(code, ast.Div)]


def _divides(code: Code, kind: type[ast.operator]) -> bool:
    return isinstance(getattr(code.node, "op", None), kind)


def _sides_of(operation: Code) -> list[Code]:
    return [operation.at(each) for each in ast.iter_child_nodes(operation.node) if isinstance(each, ast.expr)]


def _with_operator(operation: Code, old: str, new: str) -> tuple[Edit, ...]:
    gap = rewrites.between(*(side.span for side in _sides_of(operation)))
    return (Edit(gap, operation.file.text(gap).replace(old, new, 1)),)


def _is_of_a_count(cast: Cast, division: Code) -> bool:
    """Whether a length or a position goes in or comes out, or a loop's integers are divided by an integer."""
    dividend, divisor = _sides_of(division)
    index = callers.index_around(cast.evidence, division)
    reads = (read for store in index.stores_for(dividend) for read in downstream.reads_of_memory(store, index))
    is_carried = cast.anchor is not None and isinstance(number_in(divisor.node), int)
    is_named = not _NAMES_OF_COUNTS.isdisjoint(words_in(dividend.node))
    return (
        is_carried
        or is_named
        or any(
            isinstance(read.value.parent_node, ast.Slice)
            or (callee_name(read.by.node) in _TAKING_COUNTS and read.value != receiver(read.by))
            or (isinstance(read.by.node, ast.Compare) and "arange" in words_in(read.by.node))
            for read in reads
        )
    )


def _integers_into_blank_floats(cast: Cast) -> HiddenBug | None:
    """Nothing shows that floats are meant by a tensor that has the default dtype and is given only these integers."""
    store, dtype = cast.anchor, cast.operand.dtype
    if (
        store is None
        or store.role is not Role.DESTINATION
        or dtype not in ("int32", "int64")
        or store.dtype != "float32"
    ):
        return None
    origin = origins.dtype_origin(cast.evidence, store)
    made = origin.code if origin and origin.step.how is How.MADE and origin.is_written_out else None
    if (
        origin is None
        or made is None
        or spelling.declaration_in(made)
        or store.values is None
        or not store.values.whole
    ):
        return None
    reads = downstream.reads_of_memory(made, callers.index_around(cast.evidence, made))
    if len({read.by.statement for read in reads if read.writes}) > 1:
        return None  # it takes other values too
    fixes = replace(cast, operand=store, origin=origin, dtype=dtype, anchor=cast.operand).at_origin()
    explanation = f"float32 is only the default of `{origin.step.operation}`, and rounds integers above 16777216"
    advice = f"make the destination {dtype}, or cast the values if they are small and floats are meant"
    return HiddenBug(
        explanation, advice, [*(each.at_most(Grade.IF_SAME) for each in fixes), *unsafe(cast.at_use())], True
    )


def _doubles_into_blank_floats(cast: Cast) -> HiddenBug | None:
    """A tensor that has the default dtype and is filled from float64 is no reason to give up float64."""
    store = cast.anchor
    if store is None or store.role is not Role.DATA or (cast.operand.dtype, cast.dtype) != ("float64", "float32"):
        return None
    origin = origins.dtype_origin(cast.evidence, store)
    made = origin.code if origin and origin.step.how is How.MADE and origin.is_written_out else None
    if origin is None or made is None or callee_name(made.node) not in ("zeros", "empty"):
        return None
    if spelling.declaration_in(made) or not routes.is_untouched(origin.route):
        return None
    reads = downstream.reads_of_memory(made, callers.index_around(cast.evidence, made))
    writes = {read.by.statement for read in reads if read.writes}
    if not writes or not all(_writes_doubles(cast, statement) for statement in writes):
        return None
    fixes = replace(cast, operand=store, origin=origin, dtype="float64", anchor=cast.operand).at_origin()
    name = wording.name_of(store, cast.evidence)
    explanation = f"float32 is only the default of `{origin.step.operation}`, and rounds the float64 that fills {name}"
    restoring = [replace(fix, grade=Grade.RESTORES) for fix in fixes]
    return HiddenBug(explanation, f"make {name} float64", [*restoring, *unsafe(cast.at_use())], True)


def _writes_doubles(cast: Cast, statement: Code) -> bool:
    if not isinstance(statement.node, ast.Assign | ast.AugAssign) or isinstance(statement.node.value, ast.Tuple):
        return False
    value = list(statement.at(statement.node.value).walk())
    doubles = {each.name for each in variables.visible(cast.evidence, statement) if each.dtype == "float64"}
    return any(dotted_name(each.node) in doubles for each in value) and not any(map(spelling.declaration_in, value))


def _unscaled_pixels(cast: Cast) -> HiddenBug | None:
    operand = cast.operand
    brightest = _DARK_PIXEL if len(operand.shape or ()) > 2 else 127
    is_pixels = operand.dtype == "uint8" and operand.values is not None and operand.values.highest > brightest
    meets_a_model = cast.anchor is not None and (cast.anchor.role is Role.WEIGHT or operand.role is Role.TARGET)
    if not (is_pixels and meets_a_model and operand.values is not None):
        return None
    use = routes.use_of(operand)
    explanation = f"its values run up to {operand.values.highest:.0f}, like pixels that were never scaled to [0, 1]"
    fixes = [Fix("scale it to [0, 1]", rewrites.append(use, " / 255"))] if use is not None else []
    return HiddenBug(explanation, "give it the same scaling as the data that the model was trained on", fixes)


def _lossy(cast: Cast) -> HiddenBug | None:
    loss = remedies.loss_in(cast.operand, cast.dtype)
    if loss is None:
        return None
    name = wording.name_of(cast.operand, cast.evidence)
    if "string" in (cast.operand.dtype, cast.dtype):
        return HiddenBug(loss, "encode the text as numbers first, with a lookup table or a parser")
    fixes = [*floor_division(cast, Grade.UNSAFE), *unsafe(cast.at_use())]
    advice = f"decide how {name} should become {cast.dtype}, and say so in the code"
    values = cast.operand.values
    if dtypes.is_complex(cast.operand.dtype):
        advice = "take `.abs()` for the magnitude, or `.real`, where the complex numbers are no longer needed"
    if (
        "target" in cast.operand.parameter
        and values is not None
        and not values.whole
        and 0 <= values.lowest <= values.highest <= 1
    ):
        advice = "probabilities belong in `cross_entropy`, with one column for each class, or in a binary loss"
        fixes = []
    return HiddenBug(loss.replace("it holds", f"{name} holds", 1), advice, fixes)
