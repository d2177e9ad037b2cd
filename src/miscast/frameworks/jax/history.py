"""The steps that gave a value its dtype, device or shape: from the trace as far as it goes, then from the source."""

import ast
from dataclasses import dataclass, replace
from typing import Any

import jax

from miscast.frameworks.jax import callsite, facts, source_origins
from miscast.frameworks.jax.graph import Atom, Graph
from miscast.frameworks.jax.stacks import Place
from miscast.model import dtypes
from miscast.model.operands import Operand
from miscast.model.origins import How, Step
from miscast.model.places import Span
from miscast.source.files import Code, code_at
from miscast.source.frames import Frame, user_stack
from miscast.source.syntax import callee_name

MAX_EXPRESSIONS = 60
MAX_OPERATIONS = 400
_REARRANGING = ("reshape", "ravel", "flatten", "squeeze", "transpose", "stack", "concatenate", "clip", "expand_dims")


@dataclass(frozen=True)
class _Trail:
    """A value, and the last expression of the user's that is known to stand for it."""

    value: Any
    code: Code | None
    path: facts.Keys = ()
    place: Place | None = None  # if a traced function made it from a constant


class History:
    def __init__(self, frames: list[Frame]) -> None:
        self.graph, self._frames, self._stack = Graph(frames), frames, user_stack(frames)

    def of_dtype(self, value: Any, operand: Operand, as_index: bool = False) -> tuple[Step, ...]:
        """For an index, what matters is the operation that made it a float, or that left it one."""
        trail, dtype, steps = _Trail(value, code_at(operand.span), operand.path), operand.dtype, list[Step]()
        has_fractions = as_index and operand.values is not None and not operand.values.whole
        for _ in range(MAX_EXPRESSIONS):
            trail = self._outermost(trail)
            place = self._place(trail)
            code = code_at(place.stack[0]) if place.stack else None
            reading = source_origins.read(code, as_index) if code else None
            if code is not None and place.in_layer and dtypes.is_float(dtype) and reading is None:
                return (*steps, source_origins.step_at(code, How.LAYER, dtype, place.stack[1:]))
            sources = self._sources(trail.value, place)
            is_computed = code is not None and has_fractions and reading is None and _computes(code)
            if not sources and not is_computed:
                return (*steps, *self._from_source(trail, code, place, dtype, as_index))
            same = [source for source in sources if facts.dtype_of(source) == dtype]
            how = How.COMPUTED if is_computed else _how(reading, sources, same)
            if how is not None and code is not None:
                steps.append(source_origins.step_at(code, how, dtype, place.stack[1:]))
            if how is How.CAST:
                return (*steps, Step(How.MADE, "", facts.dtype_of(sources[0]), None))
            if how not in (None, How.PROMOTED):
                break
            trail = _Trail(same[0], code or trail.code)
        return tuple(steps)

    def of_device(self, value: Any, operand: Operand) -> tuple[Step, ...]:
        trail = self._outermost(_Trail(value, code_at(operand.span), operand.path))
        stack = self._place(trail).stack
        code = code_at(stack[0]) if stack else None
        for start, path in ((code, ()), (trail.code, trail.path)):
            if start and (step := self._search(start, path, stack).for_device(operand.dtype, operand.device)):
                return (step,)
        return (Step(How.MADE, "", operand.dtype, operand.device, stack),) if stack else ()

    def of_shape(self, value: Any, operand: Operand) -> tuple[Step, ...]:
        trail = self._outermost(_Trail(value, code_at(operand.span), operand.path))
        place = self._place(trail)
        if place.stack:
            return (Step(How.LAYER if place.in_layer else How.MADE, "", operand.dtype, None, place.stack),)
        return self._from_source(trail, None, place, operand.dtype, False)

    def _outermost(self, trail: _Trail) -> _Trail:
        while (outer := self.graph.outer(trail.value)) is not None:
            if outer.frames is not None and (passed := callsite.argument_of(outer.value, outer.frames)):
                trail = _Trail(outer.value, *passed)
            else:
                is_constant = outer.frames is None and not _is_jax(outer.value)
                place = trail.place or self.graph.place(trail.value) if is_constant else None
                trail = replace(trail, value=outer.value, place=place if place and place.stack else None)
        return trail

    def _place(self, trail: _Trail) -> Place:
        """What the failing call itself made of an argument is no origin."""
        place = trail.place or self.graph.place(trail.value)
        is_own = bool(place.stack) and place.stack[0] in self._stack[:1] and trail.code is not None
        return Place() if is_own and not place.in_layer and self.graph.operation(trail.value) is None else place

    def _sources(self, value: Any, place: Place) -> list[Any]:
        """The arrays that went into the one expression of the user's, which may be many operations."""
        operation = self.graph.operation(value)
        pending, sources = list(operation.inputs if operation else ()), []
        for _ in range(MAX_OPERATIONS):
            if not pending:
                break
            given = pending.pop(0)
            last = self.graph.aliases(given)[-1]
            inner = self.graph.operation(last)
            if inner is not None and inner.place.stack[:1] == place.stack[:1]:
                pending[:0] = inner.inputs
            elif getattr(last, "dtype", None) is not None and not self._is_inline_constant(given, last, place):
                sources.append(given)
        return sources

    def _is_inline_constant(self, given: Any, last: Any, place: Place) -> bool:
        is_made_here = self.graph.place(given).stack[:1] in ((), place.stack[:1])
        is_argument = any((outer := self.graph.outer(each)) and outer.frames for each in self.graph.aliases(given))
        return not _is_jax(last) and not getattr(last, "shape", ()) and is_made_here and not is_argument

    def _from_source(
        self, trail: _Trail, code: Code | None, place: Place, dtype: str, as_index: bool
    ) -> tuple[Step, ...]:
        if (
            code is not None
            and (reading := source_origins.read(code, as_index)) is not None
            and reading.dtype in (None, dtype)
        ):
            return (source_origins.step_at(code, reading.how, dtype, place.stack[1:]),)
        for start, path in ((code, ()), (trail.code, trail.path)):
            if start and (step := self._search(start, path, place.stack).for_dtype(dtype, as_index)):
                return (step,)
        if code is not None and isinstance(code.node, ast.BinOp):
            return (source_origins.step_at(code, How.COMPUTED, dtype, place.stack[1:]),)
        return (Step(How.MADE, "", dtype, None, place.stack),) if place.stack else ()

    def _search(self, start: Code, path: facts.Keys, stack: tuple[Span, ...]) -> source_origins.Search:
        return source_origins.Search(start, path, (*stack, *self._stack), self._frames)


def _how(reading: source_origins.Reading | None, sources: list[Any], same: list[Any]) -> How | None:
    """What an expression did to the dtype. None if it only passed it on."""
    if reading is not None and not (reading.how is How.CONVERTED and reading.dtype is None and same):
        return How.CAST if reading.how is How.CONVERTED else reading.how
    if not same:
        return How.COMPUTED
    floats = {dtype for dtype in map(facts.dtype_of, sources) if dtypes.is_float(dtype)}
    return How.PROMOTED if len(floats) > 1 else None


def _computes(code: Code) -> bool:
    name = callee_name(code.node)
    return isinstance(code.node, ast.BinOp) or (name is not None and name not in _REARRANGING)


def _is_jax(value: Any) -> bool:
    return isinstance(value, (jax.Array, Atom))
