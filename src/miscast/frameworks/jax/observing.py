"""Reads the values of the JAX calls that are watched."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import numpy as np

from miscast.frameworks.common import active
from miscast.frameworks.jax import facts, internals, programs
from miscast.frameworks.jax.stacks import stack_in
from miscast.frameworks.replay import eager, lookups, naming
from miscast.frameworks.replay.functions import Compiled
from miscast.frameworks.replay.program import Kind, Lookup, Program
from miscast.frameworks.replay.trail import stack_now
from miscast.frameworks.replay.watch import MAX_COPIED_BYTES, Watch
from miscast.source.files import Code
from miscast.source.syntax import callee_name

_KINDS = {
    "add": Kind.ADD,
    "subtract": Kind.SUBTRACT,
    "multiply": Kind.MULTIPLY,
    "convert_element_type": Kind.CAST,
    "_where": Kind.SELECT,
    "select_n": Kind.SELECT,
    **dict.fromkeys(("isfinite", "is_finite", "isnan", "isinf", "nan_to_num"), Kind.FINITE_TEST),
}


def compiled(watch: Watch, closed: Any, name: str, args: Sequence[Any]) -> Compiled:
    return Compiled(programs.program_of(closed, name, args, _is_in_backward()), watch.trail)


def kept(program: Program, args: Sequence[Any], donated: Sequence[bool]) -> list[Any]:
    """The arguments as they can be read after the call, which destroys those that are donated."""
    lost = [is_donated and facts.is_concrete(each) for each, is_donated in zip(args, donated, strict=True)]
    fit = sum(each.nbytes for each, is_lost in zip(args, lost, strict=True) if is_lost) <= MAX_COPIED_BYTES
    inputs: list[Any] = []
    for slot, value, is_lost in zip(program.inputs, args, lost, strict=True):
        if not _is_readable(value) or (is_lost and not fit):
            inputs.append(None)
        elif slot.dtype == "object":  # a random key
            inputs.append(value.copy() if is_lost else value)
        else:
            inputs.append(
                np.array(value) if is_lost else value if facts.is_concrete(value) else np.asarray(value, slot.dtype)
            )
    return inputs


def results(outputs: Sequence[Any]) -> list[Any]:
    """An error of the computation is left for the program to meet, when it reads them."""
    with suppress(jax.errors.JaxRuntimeError):
        return [
            each.block_until_ready() if facts.is_concrete(each) and _is_readable(each) else None for each in outputs
        ]
    return [None] * len(outputs)


def after_operation(watch: Watch, name: str, args: Sequence[Any], result: Any) -> None:
    outputs, kind = result if type(result) in (list, tuple) else (result,), _KINDS.get(name, Kind.OTHER)
    with suppress(jax.errors.JaxRuntimeError):
        if all(facts.is_concrete(each) and _is_readable(each) for each in outputs) and eager.is_of_note(
            kind, args, outputs
        ):
            context, is_backward = internals.source_info_util._source_info_context.context, _is_in_backward()
            place = partial(stack_in, context.traceback) if is_backward and context.traceback else eager.place_now()
            inputs = [
                each for each in args if isinstance(each, int | float) or (facts.is_array(each) and _is_readable(each))
            ]
            node = eager.node_for(name, kind, inputs, outputs, place, is_backward)
            eager.examine(watch.trail, node, inputs, outputs, keeps_derivatives="jvp" in str(context.name_stack))


def after_indexing(array: Any, index: Any, result: Any) -> None:
    """An eager `table[ids]`. No later mask can be seen here, so whatever looks like one excuses it."""
    if not facts.is_concrete(facts.beneath(result)):
        return
    for axis, key in _keys(index):
        limit = array.shape[axis]
        if key.size and (key.max() >= limit or key.min() < -limit):
            stack = stack_now()
            code = naming.code_of(stack)
            is_table = axis == 0 and array.ndim == 2 and key.ndim > 0 and array.dtype.kind != "i"
            lookup = Lookup("id" if is_table else "index", 1, 0, "clamped", (axis,), counts_from_end=True)
            node = eager.node_for("__getitem__", Kind.OTHER, [array, key], [], partial(tuple, stack), False)
            node.lookups, node.inputs[0].made_at = (
                (lookup,),
                partial(stack_in, getattr(facts.beneath(array), "traceback", None)),
            )
            stray = next(lookups.strays_in(node, [array, np.where(key < 0, key.astype(np.int64) + limit, key)]))
            if (
                code is not None
                and isinstance(code.node, ast.Subscript)
                and not stray.is_sentinel
                and not _may_be_masked(code)
            ):
                active.host.judge(lookups.evidence_of(stray, "jax", stack))


def _keys(index: Any) -> Iterator[tuple[int, Any]]:
    for axis, given in enumerate(index if type(index) is tuple else (index,)):
        if isinstance(given, slice):
            continue
        is_known = type(given) is int or isinstance(given, (np.ndarray, np.integer)) or facts.is_concrete(given)
        if not is_known or (key := np.asarray(given)).dtype.kind not in "iu":
            return
        yield axis, key


def _may_be_masked(lookup: Code) -> bool:
    assert isinstance(lookup.node, ast.Subscript)
    key, scope = list(ast.walk(lookup.node.slice)), lookup.scope
    names = {each.id for each in key if isinstance(each, ast.Name)}
    compared = (part for each in scope.walk() if isinstance(each.node, ast.Compare) for part in ast.walk(each.node))
    is_compared = any(isinstance(part, ast.Name) and part.id in names for part in compared)
    is_selected = any(callee_name(each.node) == "where" for each in lookup.statement.walk())
    return (
        is_compared
        or is_selected
        or any(isinstance(each, ast.BinOp) for each in key)
        or "mask" in lookup.statement.text
    )


def _is_readable(value: Any) -> bool:
    if facts.is_concrete(value):
        return bool(value.is_fully_addressable and not value.is_deleted())
    return not isinstance(value, jax.Ref)


def _is_in_backward() -> bool:
    return "transpose(" in str(internals.source_info_util._source_info_context.context.name_stack)
