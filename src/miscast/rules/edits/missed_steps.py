"""Finds a step that the program has for some data, and that an operand has missed.

The step would also have given the operand its dtype or device, so a conversion in its place computes something else.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from miscast.model import dtypes
from miscast.model.operands import Role
from miscast.rules.edits import callers, variables
from miscast.rules.edits.casts import Cast
from miscast.rules.edits.moves import Move
from miscast.rules.edits.placements import Placement
from miscast.rules.shared import spelling
from miscast.source import definitions, rewrites
from miscast.source.files import Code, code_at
from miscast.source.flow import Hop, Tracer, results_of
from miscast.source.rewrites import Edits
from miscast.source.syntax import arguments, callee, callee_name, calls_of, imported_name, receiver

_PREPARING = ("transform", "fit_transform", "normalize", "div", "sub", "mul", "log", "log1p", "clamp", "clip")
_REDUCING = ("mean", "std", "var", "sum", "min", "max", "amin", "amax", "median", "norm", "argmax")
_MAX_VARIABLES = 3


@dataclass(frozen=True)
class MissedStep:
    explanation: str
    advice: str
    edits: Edits = ()


def before(conversion: Cast | Move | Placement) -> MissedStep | None:
    use = code_at(conversion.operand.span)
    return next(_Way(conversion, use).missed_steps(), None) if use else None


class _Way:
    """The expressions that the operand came through, and the code beside them."""

    def __init__(self, conversion: Cast | Move | Placement, use: Code) -> None:
        self._conversion, self._evidence, self._use = conversion, conversion.evidence, use
        self._is_a_move = not isinstance(conversion, Cast)
        self._wanted = conversion.dtype if isinstance(conversion, Cast) else conversion.device
        self._index, self._tracer = callers.index_around(self._evidence, use), Tracer(self._evidence.stack)
        self._hops = list(self._tracer.back_from(use, conversion.operand.path))

    def missed_steps(self) -> Iterator[MissedStep]:
        for variable in [hop.code for hop in self._hops if isinstance(hop.code.node, ast.Name)][:_MAX_VARIABLES]:
            yield from self._unread_results(variable)
        if self._is_a_move or dtypes.is_float(self._wanted):
            yield from self._helpers_of_other_calls()
        if dtypes.is_float(self._wanted) and dtypes.is_integer(self._conversion.operand.dtype):
            yield from self._unused_embeddings()

    def _unread_results(self, variable: Code) -> Iterator[MissedStep]:
        stores, wanted = set(self._index.stores_for(variable)), self._wanted
        visible = variables.visible(self._evidence, variable)
        seen = {each.name: each.device if self._is_a_move else each.dtype for each in visible}
        for statement in map(variable.at, variable.file.nodes(ast.Assign, ast.Expr)):
            value = statement.at(getattr(statement.node, "value", statement.node))
            if isinstance(statement.node, ast.Assign):
                target = statement.at(statement.node.targets[0])
                if not isinstance(target.node, ast.Name) or target.node.id == "_" or statement.contains(self._use):
                    continue
                is_suitable = seen[target.text] == wanted if target.text in seen else self._converts(value)
                if is_suitable and not self._index.reads_of(target) and self._prepares(value, stores):
                    explanation = f"`{target.text}` is computed from `{variable.text}`, fits here, and is never read"
                    yield MissedStep(explanation, f"use `{target.text}`", rewrites.replace_with(variable, target.text))
            elif self._is_thrown_away(value, stores):
                explanation = f"the result of `{value.text}` is thrown away"
                yield MissedStep(explanation, "assign that result", rewrites.prepend(value, f"{variable.text} = "))

    def _helpers_of_other_calls(self) -> Iterator[MissedStep]:
        """`model(scale(train))` in one place, and `model(test)` here."""
        own = {function for hop in self._hops for function in self._index.functions_run_by(hop.code)}
        for call in filter(None, map(code_at, self._evidence.stack)):
            given = arguments(call)[:1]
            if not given or imported_name(callee(call)) or not any(hop.code == given[0] for hop in self._hops):
                continue
            others = (each for each in calls_of(callee_name(call.node), call.file) if each != call)
            inputs = (
                arguments(each)[0] for each in others if callee(each).text == callee(call).text and arguments(each)
            )
            for hop in (hop for each in inputs for hop in Tracer().back_from(each, stop=self._runs_a_function)):
                if any(map(self._scales_and_converts, set(self._index.functions_run_by(hop.code)) - own)):
                    name = callee(hop.code).text
                    explanation = f"the other inputs of `{callee(call).text}` are also scaled, by `{name}`"
                    yield MissedStep(
                        explanation, f"pass it through `{name}`", rewrites.surround(given[0], f"{name}(", ")")
                    )

    def _unused_embeddings(self) -> Iterator[MissedStep]:
        meets_a_layer = self._conversion.anchor is not None and self._conversion.anchor.role is Role.WEIGHT
        for call in calls_of("Embedding", self._use.file) if meets_a_layer else ():
            target = getattr(call.statement.node, "targets", [None])[0]
            is_named = isinstance(target, ast.Name | ast.Attribute) and not call.enclosing(ast.List, ast.Dict)
            is_alone = all(receiver(each) for each in call.ancestors() if isinstance(each.node, ast.Call))
            if target and is_named and is_alone and not self._index.reads_of(layer := call.at(target)):
                explanation = f"`{layer.text}` is never used, and a cast would take ids for magnitudes"
                yield MissedStep(explanation, f"look the ids up in `{layer.text}`")

    def _is_thrown_away(self, value: Code, stores: set[Code]) -> bool:
        held = receiver(value) if callee_name(value.node) in _PREPARING and not self._is_a_move else None
        return held is not None and self._is_one_of(held, stores)

    def _converts(self, code: Code) -> bool:
        declared = spelling.declaration_in(code)
        if self._is_a_move:
            moves = callee_name(code.node) in ("to", "cuda") and (declared is None or len(arguments(code)) > 1)
            return moves and self._wanted != "cpu"
        return declared is not None and declared.dtype == self._wanted

    def _is_one_of(self, read: Code, stores: set[Code]) -> bool:
        return isinstance(read.node, ast.Name) and not stores.isdisjoint(self._index.stores_for(read))

    def _runs_a_function(self, hop: Hop) -> bool:
        return bool(self._index.functions_run_by(hop.code))

    def _scales_and_converts(self, function: Code) -> bool:
        """Whether it gives back its one argument, scaled and converted. An augmentation is for training only."""
        taken = [each for each in definitions.parameters(function) if each.text != "self"]
        way = [hop.code for result in results_of(function) for hop in Tracer().back_from(result)]
        way = [code for code in way if function.contains(code)]
        is_random = any("rand" in (callee_name(code.node) or "") for code in function.walk())
        reads = (code for code in way if isinstance(code.node, ast.Name))
        return (
            len(taken) == 1
            and not is_random
            and any(map(self._converts, way))
            and any(map(_computes, way))
            and any(taken[0] in self._index.stores_for(read) for read in reads)
            and not any(isinstance(code.node, ast.Subscript) for code in way)
        )

    def _prepares(self, value: Code, stores: set[Code]) -> bool:
        """Whether the value is the variable's, element by element, after more than a conversion."""
        for read in (each for each in value.walk() if isinstance(each.node, ast.Name)):
            around = [code for code in read.ancestors() if value.contains(code)]
            is_whole = not any(callee_name(code.node) in _REDUCING for code in around)
            if is_whole and self._is_one_of(read, stores):
                return any(_computes(code) or self._index.functions_run_by(code) for code in around)
        return False


def _computes(code: Code) -> bool:
    return isinstance(code.node, ast.BinOp) or callee_name(code.node) in _PREPARING
