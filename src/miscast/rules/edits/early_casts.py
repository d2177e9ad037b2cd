"""A cast to float at the very start. If the results then differ, a later cast would only hide what was lost."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from miscast.model import dtypes
from miscast.model.origins import How
from miscast.rules.edits import callers
from miscast.rules.edits.casts import Cast
from miscast.rules.shared import routes, spelling
from miscast.source import downstream, rewrites, upstream
from miscast.source.files import Code
from miscast.source.flow import Hop, Tracer
from miscast.source.rewrites import Edits
from miscast.source.syntax import arguments, called_import, callee_name, keyword, receiver

_NARROW = ("bool", "uint8", "int8", "int16")
_PICKING = ("split", "chunk", "unbind", "narrow", "index_select", "gather", "unfold")
# These put a value into the dtype of their first operand. The position of that value, counted from the operand.
_FILLING = {
    "full_like": 1, "new_full": 2, "new_tensor": 1, "fill_": 1, "masked_fill": 2, "index_fill": 3,
    "scatter": 3, "pad": 3,
}  # fmt: skip


def before_any_loss(cast: Cast) -> Edits:
    """A sum of masks is their union, small integers wrap, and any integers cut off what is written into them."""
    operand, use = cast.operand, routes.use_of(cast.operand)
    if operand.dtype == "float32" and cast.dtype in ("float64", "int64"):
        return _of_rounded_data(cast)
    is_whole = operand.dtype == "bool" or dtypes.is_integer(operand.dtype)
    if use is None or not ((is_whole and dtypes.is_float(cast.dtype)) or _is_stored_in_half(cast)):
        return ()
    if filled := _filled_with_any_number(cast):
        return spelling.cast(filled, cast.dtype, None, cast.evidence.framework)
    if _is_stored_in_half(cast) and cast.origin is not None and cast.origin.step.how is not How.CONVERTED:
        return _before_computing(cast, cast.origin.route)
    # float32 would itself round large integers, but it is all that JAX has by default.
    is_narrow = operand.dtype in _NARROW or not is_whole
    dtype = "float32" if is_narrow or cast.evidence.framework == "jax" else "float64"
    if declared := _of_declarations(cast, use, dtype):
        return declared
    made = cast.origin.code if cast.origin and cast.origin.is_written_out else None
    start = _start_of_written_memory(cast, use) or (made if made and _is_computed(cast, use, made) else None)
    if start is None:
        return ()
    if called_import(start).startswith("numpy") or (start == made and cast.origin and cast.origin.is_array):
        return rewrites.append(start, f'.astype("{dtype}")')
    return spelling.cast(start, dtype, None, cast.evidence.framework)


def _of_rounded_data(cast: Cast) -> Edits:
    """What is left of ids or times after `%` or `-` is small, and does not show that float32 had rounded them."""
    origin = cast.origin
    if origin is None or origin.step.how is not How.CONVERTED or routes.is_untouched(origin.route):
        return ()
    fixes = replace(cast, dtype="float64", origin=replace(origin, route=origin.route[:1])).at_origin()
    return next((fix.edits for fix in fixes), ())


def may_lose_on_other_data(cast: Cast) -> bool:
    """Then the early cast is itself the better edit, even if this run's values lost nothing."""
    return cast.operand.dtype in _NARROW[1:] or _is_stored_in_half(cast) or _filled_with_any_number(cast) is not None


def settles_its_dtype(hop: Hop) -> bool:
    return isinstance(hop.code.node, ast.Compare) or spelling.declaration_in(hop.code) is not None


def _is_stored_in_half(cast: Cast) -> bool:
    """Data that is kept small, and whose squares and sums soon overflow. After a cast, half precision may be meant."""
    if cast.origin is None or (cast.operand.dtype, cast.dtype) != ("float16", "float32"):
        return False
    is_squared = any(_squares(hop.code) for hop in cast.origin.route)
    return cast.origin.step.how is How.CONVERTED or (cast.origin.step.how in (How.CAST, How.MOVED) and is_squared)


def _squares(code: Code) -> bool:
    node = code.node
    if isinstance(node, ast.BinOp):
        is_by_itself = isinstance(node.op, ast.Mult) and ast.dump(node.left) == ast.dump(node.right)
        return is_by_itself or isinstance(node.op, ast.Pow)
    return callee_name(node) in ("pow", "square")


def _before_computing(cast: Cast, route: Sequence[Hop]) -> Edits:
    """What is stored stays small, and the first arithmetic on the way gets float32."""
    steps = ((earlier, hop) for earlier, hop in pairwise(route) if callee_name(hop.code.node) not in _PICKING)
    stored = next((earlier.code for earlier, hop in steps if routes.computes(hop, earlier)), None)
    if stored is None:
        return ()
    if declared := spelling.declaration_in(stored):
        return spelling.correct(declared, cast.dtype)
    first = stored.parent_node
    pair = map(stored.at, (first.left, first.right)) if isinstance(first, ast.BinOp) else [stored]
    sides = [each for each in pair if each.text == stored.text]  # both, in `x * x`
    return tuple(edit for each in sides for edit in spelling.cast(each, cast.dtype, None, cast.evidence.framework))


def _filled_with_any_number(cast: Cast) -> Code | None:
    """The earliest integers on the way that lend their dtype to a value which may have a fraction."""
    use, found = routes.use_of(cast.operand), None
    for hop in Tracer(cast.evidence.stack).back_from(use, stop=settles_its_dtype) if use else ():
        call, position = hop.code, _FILLING.get(callee_name(hop.code.node) or "")
        if position is None or settles_its_dtype(hop) or called_import(call).startswith("numpy"):
            continue
        operands = [*filter(None, [receiver(call)]), *arguments(call)]
        named = (keyword(call, name) for name in ("value", "fill_value", "constant_values"))
        value = next(filter(None, [*named, *operands[position:]]), None)
        if operands and value is not None and not value.text.lstrip("-").isdecimal():
            found = operands[0]
    return found


def _of_declarations(cast: Cast, use: Code, dtype: str) -> Edits:
    """`type_as(x)` truncates whenever `x` is an integer, and `LongTensor(data)` whatever fractions the data has."""
    converted = cast.origin.code if cast.origin and cast.origin.step.how is How.CONVERTED else None

    def starts_anew(hop: Hop) -> bool:
        return isinstance(hop.code.node, ast.Compare) or spelling.reads_bytes(hop.code)

    hops = Tracer(cast.evidence.stack).back_from(use, stop=starts_anew)
    declared = filter(None, (spelling.declaration_in(hop.code) for hop in hops if not starts_anew(hop)))
    unseen = (each for each in declared if each.dtype is None or (each.call == converted and each.dtype not in _NARROW))
    return tuple(edit for each in unseen for edit in spelling.correct(each, dtype))


def _start_of_written_memory(cast: Cast, use: Code) -> Code | None:
    index = callers.index_around(cast.evidence, use)
    hops = Tracer(cast.evidence.stack).back_from(use, cast.operand.path)
    arrays = (hop.code for hop in hops if hop.binding and called_import(hop.code).startswith("numpy"))
    shared = [*upstream.sharing_with(use, index), *arrays]
    owners = [each for each in shared if isinstance(each.node, ast.Call | ast.Compare)]
    for owner in (each for each in reversed(owners) if not index.functions_run_by(each)):
        if any(read.writes and not read.is_unknown for read in downstream.reads_of_memory(owner, index)):
            return owner
    return None


def _is_computed(cast: Cast, use: Code, made: Code) -> bool:
    def is_made(hop: Hop) -> bool:
        return hop.code == made or isinstance(hop.code.node, ast.Compare)

    hops = Tracer(cast.evidence.stack).back_from(use, stop=is_made)
    steps = [hop.code for hop in hops if routes.computes(hop, None) and not is_made(hop)]
    if cast.evidence.framework == "jax" and cast.operand.dtype not in _NARROW:
        return any(isinstance(getattr(each.node, "value", None), float) for step in steps for each in step.walk())
    return bool(steps)
