"""Datasets that are joined into one, whose components have to agree in dtype."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import concatenate_op, directed_interleave_op
from tensorflow.python.data.util import nest

from miscast.frameworks.common.patches import Function, Patches
from miscast.frameworks.common.trial_casts import all_towards
from miscast.frameworks.tensorflow import datasets, facts, failures
from miscast.frameworks.tensorflow.gather import callsite_in
from miscast.model import dtypes
from miscast.model.evidence import Evidence
from miscast.model.facts import DtypeFault
from miscast.model.operands import Operand
from miscast.model.stored import path_text
from miscast.source.files import code_at
from miscast.source.frames import Frame, user_stack
from miscast.source.syntax import callee_name, short_text


def install(patches: Patches) -> None:
    patches.wrap(concatenate_op, "_concatenate", _concatenate)
    patches.wrap(directed_interleave_op, "_directed_interleave", _interleave)


def _concatenate(join: Function, first: Any, second: Any, *args: Any, **kwargs: Any) -> Any:
    return _joined(lambda parts: join(*parts, *args, **kwargs), [first, second])


def _interleave(join: Function, selector: Any, parts: Any, *args: Any, **kwargs: Any) -> Any:
    """Behind `sample_from_datasets` and `choose_from_datasets`."""
    return _joined(lambda mended: join(selector, mended, *args, **kwargs), list(parts))


def _joined(join: Function, given: list[Any]) -> Any:
    parts = list(given)
    while True:
        try:
            return join(parts)
        except TypeError as error:
            at = _first_disagreement(parts)
            repair = None if at is None else failures.submit(error, partial(_evidence, given, at))
            if at is None or repair is None:
                raise
        for each in repair.conversions:
            parts[each.operand] = _with_cast(parts[each.operand], at, each.dtype)


def _first_disagreement(parts: Sequence[Any]) -> int | None:
    """None if the elements differ in structure, which no cast would cure."""
    try:
        for part in parts[1:]:
            nest.assert_same_structure(parts[0].element_spec, part.element_spec)
    except (AttributeError, TypeError, ValueError):
        return None
    for at, specs in enumerate(zip(*(nest.flatten(part.element_spec) for part in parts), strict=True)):
        if all(isinstance(spec, tf.TensorSpec) for spec in specs) and len({spec.dtype for spec in specs}) > 1:
            return at
    return None


def _evidence(parts: Sequence[Any], at: int, frames: list[Frame]) -> Evidence:
    stack, callsite = user_stack(frames), callsite_in(frames)
    operands: list[Operand] = []
    for number, part in enumerate(parts, 1):
        (path, spec), links = list(datasets.leaves(part.element_spec))[at], datasets.links_of(part)
        history = facts.history_of(links[at] if links else None)
        # The operand gets no span, or a fix would put a cast around the dataset itself.
        operand = Operand("dataset", spec.dtype.name, facts.shape_of(spec), history=history)
        located = callsite.locate(operand, part)
        code = code_at(located.span) if located.is_span_exact else None
        name = f"`{text}`" if code and (text := short_text(code)) else f"dataset {number}"
        component = f"component `{path_text(path)}`" if path else "each element"
        operands.append(replace(operand, description=f"{component} of {name}"))
    kinds = sorted({each.dtype for each in operands}, key=lambda dtype: (dtypes.breadth(dtype), dtype))[::-1]
    remedies = all_towards([each.dtype for each in operands], kinds)
    call = code_at(stack[0]) if stack else None
    operation = (callee_name(call.node) if call else None) or "concatenate"
    demand = "datasets that are joined must have the same dtype in each component"
    found = DtypeFault(demand=demand, may_differ_in_scale=not _differ_in_width_only(kinds))
    doubt = "the datasets may not be on the same scale" if found.may_differ_in_scale else None
    return Evidence(found, operation, stack, tuple(operands), remedies, framework="tensorflow", no_retry=doubt)


def _differ_in_width_only(kinds: Sequence[str]) -> bool:
    """Raw pixels in one dataset and scaled ones in another also differ in dtype, and a cast would hide that."""
    lowest = [dtypes.value_range(kind)[0] for kind in filter(dtypes.is_integer, kinds)]
    return all(map(dtypes.is_float, kinds)) or (all(map(dtypes.is_integer, kinds)) and lowest[0] == min(lowest))


def _with_cast(dataset: Any, at: int, dtype: str | None) -> Any:
    def cast(*element: Any) -> Any:
        flat = nest.flatten(element)
        flat[at] = tf.cast(flat[at], dtype)
        return nest.pack_sequence_as(dataset.element_spec, flat)

    return dataset.map(tf.autograph.experimental.do_not_convert(cast))
