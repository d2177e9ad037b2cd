"""Edits that give a value another dtype."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from miscast.model import dtypes
from miscast.model.evidence import Evidence
from miscast.model.findings import Fix, Grade
from miscast.model.operands import Operand, Role
from miscast.model.origins import How
from miscast.rules.edits import callers, variables
from miscast.rules.shared import routes, spelling
from miscast.rules.shared.origins import Origin, origin_at
from miscast.source import rewrites, upstream
from miscast.source.files import Code, code_at
from miscast.source.flow import Hop
from miscast.source.rewrites import Edits
from miscast.source.syntax import (
    arguments,
    called_import,
    callee_name,
    is_plain_reference,
    keyword,
    receiver,
    root_name,
    spelled,
    statements_after,
)

MAX_PROMOTIONS = 4
LARGEST_PLAIN_VALUE = 1e4  # larger ones may be times or ids, whose last digits matter
# Random factories are missing on purpose: another dtype would draw other numbers.
_TAKES_DTYPE = frozenset({
    "tensor", "as_tensor", "asarray", "zeros", "ones", "empty", "full", "eye", "arange", "linspace", "zeros_like",
    "ones_like", "empty_like", "full_like", "new_zeros", "new_ones", "new_full", "new_empty", "new_tensor",
    "constant", "convert_to_tensor", "array", "range",
})  # fmt: skip


@dataclass(frozen=True)
class Cast:
    """The ways to make one operand `dtype`. A framework with more of them has a subclass, listed in `dialects`."""

    evidence: Evidence
    operand: Operand
    origin: Origin | None
    dtype: str
    anchor: Operand | None = None

    def fixes(self) -> list[Fix]:
        return [*self.at_origin(), *self._on_the_way(), *self.at_use(), *self._where_it_spread()]

    def at_origin(self) -> Iterator[Fix]:
        if self.origin is not None and (code := self.origin.code) is not None:
            grade = self._grade_at_origin(self.origin)
            if called_import(code).startswith("keras.ops.") and self._may_change_origin(self.origin):
                yield Fix(f"make it {self.dtype} in the first place", self._of_a_keras_factory(code), grade)
            yield from (replace(fix, grade=grade) for fix in self._where_it_is_made(self.origin, code))

    def _grade_at_origin(self, origin: Origin) -> Grade:
        if self._is_weight or self._has_to_hold_fractions:
            return Grade.KEEPS
        if self._had_more_digits(origin):
            return Grade.RESTORES
        if (earlier := self._dtype_before(origin)) and _may_lose(earlier, self.operand.dtype):
            if earlier == self.dtype and self._has_been_rounded:
                return Grade.RESTORES
            if not (dtypes.is_integer(earlier) and dtypes.is_float(self.operand.dtype)):
                return Grade.IF_SAME  # the program may want what the cast does to the values
        return Grade.KEEPS if origin.code == routes.use_of(self.operand) else self._grade_along(origin.route)

    def _grade_along(self, route: Sequence[Hop]) -> Grade:
        """Of a cast at the start of the route. It is sure to keep the results if nothing else sees a difference."""
        before, after = self.operand.dtype, self.dtype
        if routes.shares_an_array(route):
            return Grade.IF_SAME
        if (before, after) == ("int32", "int64"):
            return Grade.KEEPS
        is_alone = routes.is_untouched(route) and not routes.has_other_readers(route)
        return Grade.KEEPS if is_alone else Grade.IF_SAME

    def _had_more_digits(self, origin: Origin) -> bool:
        """Python's floats are float64, so a tensor that is made of them for a float64 partner need lose nothing."""
        is_of_numbers = origin.step.how is How.CONVERTED and not origin.is_array and origin.code is not None
        is_rounded = (self.operand.dtype, self.dtype) == ("float32", "float64")
        is_alone = routes.is_untouched(origin.route) and not routes.has_other_readers(origin.route)
        return is_of_numbers and is_rounded and is_alone

    @property
    def _has_to_hold_fractions(self) -> bool:
        """Whether floats are written into these integers, so that every reader is meant to see floats."""
        operand = self.operand
        is_widened = dtypes.is_integer(operand.dtype) and dtypes.is_float(self.dtype)
        return operand.role is Role.DESTINATION and is_widened and not routes.shares_an_array(self._route)

    @property
    def _route(self) -> tuple[Hop, ...]:
        return self.origin.route if self.origin else ()

    @property
    def _has_been_rounded(self) -> bool:
        """Whether the values are too large for their dtype to tell one whole number from the next."""
        dtype, values = self.operand.dtype, self.operand.values
        return dtypes.is_float(dtype) and values is not None and values.magnitude >= dtypes.exact_integer_limit(dtype)

    def _where_it_is_made(self, origin: Origin, code: Code) -> Iterator[Fix]:
        if origin.step.how is How.LOADED or (self._is_weight and not origin.is_written_out):
            yield from self._of_a_weight(code)
        if not origin.is_written_out or not self._may_change_origin(origin):
            return
        if origin.is_array and self._setting_of_the_model(routes.use_of(self.operand) or code):
            return  # NumPy cannot follow it
        variable = None if origin.is_array else self._variable_at(code)
        declared = spelling.declaration_in(code)
        if declared is not None and spelling.reads_bytes(code):
            return
        if declared is not None and callee_name(code.node) not in ("integers", "randint"):
            is_method = receiver(code) is not None and (declared.argument is None or callee_name(code.node) == "astype")
            if self._was_right_before(origin) and is_method:
                yield Fix(f"leave it as {self.dtype}", _without(code))
            else:
                yield Fix(f"make it {self.dtype} in the first place", spelling.correct(declared, self.dtype, variable))
        elif origin.step.how in (How.MADE, How.CONVERTED, How.LIKE):
            written = variable or spelling.literal(code.file, self.dtype, self.evidence.framework)
            if called_import(code).startswith("numpy") and self.dtype != "bfloat16":
                written = spelled(code.file, f"numpy.{self.dtype}")
            if callee_name(code.node) in _TAKES_DTYPE and written:
                yield Fix(f"make it {self.dtype} in the first place", rewrites.set_keyword(code, "dtype", written))
            else:
                yield Fix(f"cast it to {self.dtype} where it is made", self._cast(code, variable))

    def at_use(self) -> Iterator[Fix]:
        use = routes.use_of(self.operand)
        if use is None or routes.is_written(self.operand, use):
            return
        summary, variable = f"cast it to {self.dtype} for this use", self._variable_at(use)
        edits = self._cast(use, variable)
        if edits and edits == self._corrected(use, variable):  # the cast that it replaces may have done something
            is_origin = self.origin is not None and self.origin.code == use
            yield Fix(summary, edits, self._grade_at_origin(self.origin) if self.origin and is_origin else Grade.KEEPS)
            edits = spelling.cast(use, self.dtype, variable, self.evidence.framework)
        yield Fix(summary, edits, Grade.EXACT)
        if self.evidence.framework == "torch":
            yield from (Fix(summary, each, Grade.EXACT) for each in self._only_where_it_fails(use))

    def _only_where_it_fails(self, use: Code) -> Iterator[Edits]:
        """For a place that other values come to, or in a program with other precisions: casts that leave those be."""
        if like := variables.like_the_anchor(self.evidence, self.anchor):
            yield callers.guarded(self.evidence, use, f".to({like}.dtype)")
        suffix, before = spelling.torch_cast(use.file, self.dtype), spelling.literal(use.file, self.operand.dtype)
        if suffix and before:
            is_tensor = not upstream.may_be_no_tensor(use, callers.index_around(self.evidence, use))
            test = (
                f"{use.text}.dtype"
                if is_tensor and is_plain_reference(use.node)
                else f'getattr({use.text}, "dtype", None)'
            )
            yield rewrites.append_if(use, suffix, f"{test} == {before}")

    def _on_the_way(self) -> Iterator[Fix]:
        origin = self.origin
        if origin is None or self.operand.dtype == "bool" or origin.step.how is How.LAYER:
            return
        if self.operand.role is Role.DESTINATION and (self.operand.is_view or self.operand.is_shared):
            return  # the write would go to a copy
        route = origin.route
        if origin.is_array:  # only what comes after the conversion is a tensor
            converted = code_at(origin.step.stack[0])
            route = route[next((at for at, hop in enumerate(route) if hop.code == converted), len(route)) :]
        places = routes.settled_places(route, after_computing=True)
        if origin.code is not None and routes.serves_others(origin.code):
            places = [place for place in places if place.function != origin.code.function]
        for place in [place for place in places if not routes.serves_others(place)][:2]:
            variable = self._variable_at(place)
            if variable or not self._follows_the_model or place.function is None:
                grade = self._grade_along(route[[hop.code for hop in route].index(place) :])
                yield Fix(f"cast it to {self.dtype} once it is computed", self._cast(place, variable), grade)

    def _where_it_spread(self) -> Iterator[Fix]:
        """For a value that fails inside a layer or a library, where there is no use to cast it for."""
        origin, operand = self.origin, self.operand
        is_precision = dtypes.is_float(self.dtype) and dtypes.is_float(operand.dtype)
        if origin is None or not is_precision or routes.use_of(operand) or operand.role is Role.WEIGHT:
            return
        steps = [step for step in operand.history if step.how is How.PROMOTED and step.stack]
        steps = [step for step in steps if step.dtype == operand.dtype][:MAX_PROMOTIONS]
        joins = [each for step in steps if (each := origin_at(self.evidence, operand, step)).is_written_out]
        places = [(each.code, "once the dtypes have met") for each in joins]
        if origin.step.how is How.LAYER:
            places.append((origin.code, "as it leaves the layer"))
        for code, when in places:
            if code is not None and not any(code.span.covers(span) for span in self.evidence.stack):
                yield Fix(f"cast it to {self.dtype} {when}", self._cast(code, self._variable_at(code)), Grade.IF_SAME)

    def _of_a_keras_factory(self, call: Code) -> Edits:
        """Keras spells dtypes as text on every backend."""
        if callee_name(call.node) not in _TAKES_DTYPE or spelling.declaration_in(call):
            return ()
        return rewrites.set_keyword(call, "dtype", self._variable_at(call) or f'"{self.dtype}"')

    def _of_a_weight(self, origin: Code) -> Iterator[Fix]:
        assigned = code_at(self.operand.holder.assigned) if self.operand.holder else None
        for code in assigned.statement.walk() if assigned else ():
            if callee_name(code.node) == "Parameter" and arguments(code):
                yield Fix(
                    f"cast it to the model's {self.dtype}", self._cast(arguments(code)[0], self._variable_at(code))
                )
        if self.origin is not None and self.origin.step.how is not How.LOADED and isinstance(origin.node, ast.Call):
            yield Fix(f"cast the layer to the model's {self.dtype}", self._cast(origin, self._variable_at(origin)))

    def _may_change_origin(self, origin: Origin) -> bool:
        """Changing the dtype at the origin changes every computation on the way, and whatever else is made there."""
        before, after = self.operand.dtype, self.dtype
        if origin.step.how in (How.PROMOTED, How.COMPUTED, How.LAYER):
            return False
        if origin.code == routes.use_of(self.operand):
            return True  # it is made for this use alone
        if self._is_weight or routes.is_untouched(origin.route):
            return True
        code = origin.code
        is_deliberate = code is not None and spelling.declaration_in(code) is not None
        if dtypes.is_float(before) and dtypes.is_float(after):
            is_precision_chosen = is_deliberate and origin.step.how in (How.CAST, How.MOVED)
            is_joined = origin.via is not None and origin.via.operation in ("cat", "stack", "where")
            return (after not in dtypes.HALF or (is_joined and origin.step.how is How.MADE)) and not is_precision_chosen
        widens = dtypes.is_integer(before) and (after == "int64" or dtypes.is_float(after))
        is_empty_list = origin.via is not None and origin.step.how is How.CONVERTED and not is_deliberate
        return (widens and not (code is not None and routes.serves_others(code))) or is_empty_list

    def _was_right_before(self, origin: Origin) -> bool:
        return self._dtype_before(origin) == self.dtype

    def _dtype_before(self, origin: Origin) -> str | None:
        """What the origin made its dtype from, if the origin is a cast."""
        history = self.operand.history
        earlier = history[history.index(origin.step) + 1 :] if origin.step in history else ()
        return earlier[0].dtype if origin.step.how is How.CAST and earlier else None

    @property
    def _is_weight(self) -> bool:
        """Whether the cast is of a layer's precision. Integers made from a layer's output are no such thing."""
        is_a_precision = dtypes.is_float(self.dtype) or dtypes.is_complex(self.dtype)
        return is_a_precision and self.operand.holder is not None and self.operand.holder.kind == "parameter"

    @property
    def _follows_the_model(self) -> bool:
        """A model's precision is often a setting, so a name for it is better than a literal."""
        return self.dtype not in ("float32", "bool") and not dtypes.is_integer(self.dtype)

    def _variable_at(self, place: Code) -> str | None:
        if not self._follows_the_model:
            return self._setting_of_the_model(place)
        return variables.dtype_expression(self.evidence, place, self.dtype, self.anchor)

    def _setting_of_the_model(self, place: Code) -> str | None:
        """The variable that a model was cast with. That it holds float32 in this run says nothing of the next."""
        if self.dtype != "float32" or self.anchor is None:
            return None
        models = {each.name for scope in self.evidence.scopes for each in scope.variables if each.kind == "model"}
        settings = {
            each.name
            for each in variables.visible(self.evidence, place)
            if (each.kind, each.dtype) == ("dtype", self.dtype)
        }
        for call in map(place.at, place.file.nodes(ast.Call)) if settings else ():
            given = [each.text for each in (*arguments(call), keyword(call, "dtype")) if each and each.text in settings]
            receivers = [call.node, *getattr(call.statement.node, "targets", ())]
            if (
                given
                and (callee_name(call.node) == "to" or keyword(call, "dtype"))
                and models & set(map(root_name, receivers))
            ):
                return given[0]
        return None

    def _cast(self, code: Code, variable: str | None) -> Edits:
        return self._corrected(code, variable) or spelling.cast(code, self.dtype, variable, self.evidence.framework)

    def _corrected(self, code: Code, variable: str | None) -> Edits:
        declared = spelling.declaration_in(code)
        if declared is None or keyword(code, "dtype") is not None or callee_name(code.node) == "astype":
            return ()
        return spelling.correct(declared, self.dtype, variable)


def _may_lose(before: str, after: str) -> bool:
    if not (dtypes.has_range(before) and dtypes.has_range(after)):
        return True
    if dtypes.is_float(before):
        return not dtypes.is_float(after) or dtypes.is_narrower_float(after, before)
    if dtypes.is_float(after):
        return dtypes.value_range(before)[1] > dtypes.exact_integer_limit(after)
    return after != "int32" and dtypes.value_range(after)[1] < dtypes.value_range(before)[1]


def _without(cast: Code) -> Edits:
    """`x = x.long()` goes as a whole, unless its block would be left empty."""
    statement, source = cast.statement, receiver(cast)
    is_own_line = isinstance(node := statement.node, ast.Assign) and node.value is cast.node
    is_to_itself = is_own_line and source is not None and statement.text.partition("=")[0].strip() == source.text
    whole = rewrites.remove_statement(statement) if is_to_itself and statements_after(statement) else ()
    return whole or rewrites.replace_method(cast, "")


def together(alternatives: list[list[Fix]]) -> list[Fix]:
    """Fixes that convert every operand: the best of each together, then the second best, and so on."""
    alternatives = [[fix for fix in fixes if fix.edits] for fixes in alternatives]
    if not alternatives or not all(alternatives):
        return []
    combined = []
    for rank in range(max(map(len, alternatives))):
        chosen = [fixes[min(rank, len(fixes) - 1)] for fixes in alternatives]
        edits = tuple(dict.fromkeys(edit for fix in chosen for edit in fix.edits))
        combined.append(replace(chosen[0], edits=edits, grade=min(fix.grade for fix in chosen)))
    return combined
