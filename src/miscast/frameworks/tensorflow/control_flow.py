"""Branches that return different dtypes, and loop variables that change theirs."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import tensorflow as tf
from tensorflow.python.autograph.impl.api import autograph_artifact
from tensorflow.python.autograph.operators import control_flow
from tensorflow.python.framework import func_graph
from tensorflow.python.ops import cond_v2, while_loop

from miscast.frameworks.common.patches import Function, Patches
from miscast.frameworks.tensorflow import failures, schemas, tags
from miscast.frameworks.tensorflow.gather import gather
from miscast.frameworks.tensorflow.schemas import Slot
from miscast.model.evidence import Evidence
from miscast.model.facts import DtypeFault
from miscast.source import branches
from miscast.source.files import Code, code_at
from miscast.source.frames import Frame, user_stack
from miscast.source.functions import has_side_effects

Places = Callable[[Code], Sequence[Code | None]]

_AT_MOST_ONE_OUTPUT = (tf.Tensor, tf.TensorArray, type(None))


class _Agreed(threading.local):
    """AutoGraph checks dtypes before TensorFlow does. What was agreed at the first check is done at the second."""

    def __init__(self) -> None:
        self.dtypes: dict[frozenset[str | None], str] = {}


_agreed = _Agreed()


class _Retrace(Exception):
    ag_pass_through = True  # AutoGraph leaves such an exception as it is


def install(patches: Patches) -> None:
    patches.wrap(control_flow, "verify_single_cond_var", _verify_branches)
    patches.wrap(control_flow, "_verify_single_loop_var", _verify_loop_variable)
    patches.wrap(cond_v2, "_check_same_outputs", _check_branches)
    patches.wrap(while_loop, "while_loop", _loop)


def _agree(error: Exception, first: Slot, second: Slot, places: Places, fault: str) -> str | None:
    """Report two values of different dtypes. Returns the dtype that a repair gives to both."""
    slots = [first, second]
    kinds = [schemas.dtype_of(slot.value) for slot in slots]
    if None in kinds or kinds[0] == kinds[1]:
        return None
    if dtype := _agreed.dtypes.pop(frozenset(kinds), None):
        return dtype

    def build(frames: list[Frame]) -> Evidence:
        code = code_at(next(iter(user_stack(frames)), None))
        remedies = schemas.remedies_towards(slots, list(map(str, kinds)))
        written = places(code) if code else ()
        evidence = gather(DtypeFault(demand=fault), "control flow", slots, frames, remedies, places=written)
        if fault == _LOOP and code and code.function and has_side_effects(code.function):
            return replace(evidence, no_retry=_SIDE_EFFECTS)
        return evidence

    repair = failures.submit(error, build)
    return repair.conversions[0].dtype if repair else None


def _verify_early(verify: Callable[[], None], first: Slot, second: Slot, places: Places, fault: str) -> None:
    try:
        verify()
    except TypeError as error:
        dtype = _agree(error, first, second, places, fault)
        if dtype is None:
            raise
        _agreed.dtypes[frozenset(schemas.dtype_of(slot.value) for slot in (first, second))] = dtype


_BRANCHES = "both branches must give the same dtype"
_LOOP = "a loop variable must keep its dtype from one round to the next"
_SIDE_EFFECTS = "the loop would have to be traced again, and its function has side effects"


def _verify_branches(verify: Function, name: str, main: Any, other: Any) -> None:
    slots = Slot("first branch", main), Slot("second branch", other)
    _verify_early(partial(verify, name, main, other), *slots, lambda code: branches.of_statement(code, name), _BRANCHES)


def _check_branches(check: Function, kind: int, graphs: Sequence[Any]) -> None:
    for _ in range(len(graphs) * len(graphs[0].outputs) + 1):
        try:
            return check(kind, graphs)  # type: ignore[no-any-return]
        except TypeError as error:
            if not _mend_branches(error, graphs):
                raise
    check(kind, graphs)
    return None


def _mend_branches(error: Exception, graphs: Sequence[Any]) -> bool:
    if len({len(graph.outputs) for graph in graphs}) > 1:
        return False
    for at, outputs in enumerate(zip(*(graph.outputs for graph in graphs), strict=True)):
        other = next((each for each in outputs if each.dtype != outputs[0].dtype), None)
        if other is None:
            continue
        slots = Slot("first branch", outputs[0]), Slot("second branch", other)
        dtype = _agree(error, *slots, partial(_places_of_output, graphs[0].structured_outputs, at), _BRANCHES)
        for graph in graphs if dtype else ():
            _cast_output(graph, at, dtype)
        return dtype is not None
    return False


def _places_of_output(returned: Any, at: int, call: Code) -> Sequence[Code | None]:
    """A graph's outputs are what its function returned, flattened and without `None`."""
    if isinstance(returned, tf.Tensor):
        return branches.of_call(call, None)
    if not isinstance(returned, (list, tuple)) or not all(isinstance(each, _AT_MOST_ONE_OUTPUT) for each in returned):
        return ()
    return branches.of_call(call, [position for position, each in enumerate(returned) if each is not None][at])


def _cast_output(graph: Any, at: int, dtype: str | None) -> None:
    with graph.as_default():
        graph.outputs[at] = tf.cast(graph.outputs[at], dtype)
    outputs, returned = iter(graph.outputs), tf.nest.flatten(graph.structured_outputs, expand_composites=True)
    flat = [None if each is None else next(outputs) for each in returned]
    graph.structured_outputs = func_graph.pack_sequence_as(graph.structured_outputs, flat)


def _verify_loop_variable(verify: Function, name: str, check: bool, first: Any, entry: Any, *rest: Any) -> None:
    slots = Slot("value before the loop", entry), Slot("value after one round", rest[0])
    checks = partial(verify, name, check, first, entry, *rest)
    _verify_early(checks, *slots, lambda code: branches.of_loop(code, name), _LOOP)


def _loop(loop: Function, cond: Any, body: Any, loop_vars: Any, *args: Any, **kwargs: Any) -> Any:
    if tf.executing_eagerly() or not callable(body):
        return loop(cond, body, loop_vars, *args, **kwargs)
    start = tf.nest.flatten(loop_vars)

    # `do_not_convert` would also stop AutoGraph from converting the functions that the body calls.
    @autograph_artifact  # type: ignore[untyped-decorator]
    def watched_body(*entries: Any) -> Any:
        return _mend_round(start, entries, body(*_tagged(entries, start)))

    for _ in start:
        try:
            return _tagged(loop(cond, watched_body, loop_vars, *args, **kwargs), start)
        except _Retrace:
            loop_vars = tf.nest.pack_sequence_as(loop_vars, start)
    return loop(cond, watched_body, loop_vars, *args, **kwargs)


def _tagged(results: Any, start: list[Any]) -> Any:
    flat = tf.nest.flatten(results)
    for result, initial in zip(flat, start, strict=False) if len(flat) == len(start) else ():
        tags.put(result, tags.carried_by(initial))
    return results


def _mend_round(start: list[Any], variables: tuple[Any, ...], results: Any) -> Any:
    """Casts what the round gives, or else the value in `start`, for which the loop is traced again."""
    entries, exits = tf.nest.flatten(variables), tf.nest.flatten(results)
    pairs = zip(entries, exits, strict=True) if len(exits) == len(entries) == len(start) else ()
    for at, (entry, after) in enumerate(pairs):
        if not (isinstance(entry, tf.Tensor) and isinstance(after, tf.Tensor)) or entry.dtype == after.dtype:
            continue
        error = TypeError(f"type {entry.dtype.name}")
        slots = Slot("value before the loop", entry), Slot("value after one round", after)
        dtype = _agree(error, *slots, partial(_places_of_variable, variables, at), _LOOP)
        if dtype == entry.dtype.name:
            exits[at] = tf.cast(after, dtype)
            results = tf.nest.pack_sequence_as(results, exits)
        elif dtype is not None:
            with entry.graph.outer_graph.as_default():
                start[at] = schemas.converted(start[at], dtype)
            raise _Retrace
    return results


def _places_of_variable(variables: tuple[Any, ...], at: int, call: Code) -> Sequence[Code | None]:
    return () if any(map(tf.nest.is_nested, variables)) else branches.of_loop_call(call, at)
