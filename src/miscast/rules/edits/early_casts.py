"""A cast to float at the very start. If the results then differ, a later cast would only hide what was lost."""

import ast

from miscast.model import dtypes
from miscast.rules.edits import callers
from miscast.rules.edits.casts import Cast
from miscast.rules.shared import routes, spelling
from miscast.source import downstream, rewrites, upstream
from miscast.source.files import Code
from miscast.source.flow import Hop, Tracer
from miscast.source.rewrites import Edits
from miscast.source.syntax import called_import

_NARROW = ("bool", "uint8", "int8", "int16")


def before_any_loss(cast: Cast) -> Edits:
    """A sum of masks is their union, small integers wrap, and any integers cut off what is written into them."""
    operand, use = cast.operand, routes.use_of(cast.operand)
    if (
        use is None
        or not dtypes.is_float(cast.dtype)
        or not (operand.dtype == "bool" or dtypes.is_integer(operand.dtype))
    ):
        return ()
    made = cast.origin.code if cast.origin and cast.origin.is_written_out else None
    start = _start_of_written_memory(cast, use)
    if start is None and made is not None and operand.dtype in _NARROW and _is_computed(cast, use, made):
        start = made
    if start is None:
        return ()
    if called_import(start).startswith("numpy") or (start == made and cast.origin and cast.origin.is_array):
        return rewrites.append(start, ".astype(float)")
    is_wide = operand.dtype not in _NARROW and cast.evidence.framework != "jax"
    return spelling.cast(start, "float64" if is_wide else "float32", None, cast.evidence.framework)


def _start_of_written_memory(cast: Cast, use: Code) -> Code | None:
    index = callers.index_around(cast.evidence, use)
    owners = [each for each in upstream.sharing_with(use, index) if isinstance(each.node, ast.Call | ast.Compare)]
    written = (each for each in reversed(owners) if not index.functions_run_by(each))
    return next(
        (
            each
            for each in written
            if any(read.writes and not read.is_unknown for read in downstream.reads_of_memory(each, index))
        ),
        None,
    )


def _is_computed(cast: Cast, use: Code, made: Code) -> bool:
    def is_made(hop: Hop) -> bool:
        return hop.code == made or isinstance(hop.code.node, ast.Compare)

    hops = Tracer(cast.evidence.stack).back_from(use, stop=is_made)
    return any(routes.computes(hop, None) for hop in hops if not is_made(hop))
