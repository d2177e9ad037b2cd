"""Finds values that are handed on in one order and named in another, so that each arrives as the other's dtype."""

import ast
from collections.abc import Iterator

from miscast.rules.edits import callers
from miscast.rules.edits.casts import Cast
from miscast.rules.edits.missed_steps import MissedStep
from miscast.source import definitions
from miscast.source.files import Code, code_at
from miscast.source.flow import Tracer
from miscast.source.syntax import arguments, callee_name, dotted_name


def behind(cast: Cast) -> MissedStep | None:
    uses = [code for each in (cast.operand, cast.anchor) if each and (code := code_at(each.span))]
    way = [hop for use in uses for hop in Tracer(cast.evidence.stack).back_from(use)]
    passed = {code for hop in way for code in (hop.code, hop.binding and hop.binding.target) if code}
    for named, given in _pairs(cast, uses[0]) if uses else ():
        order = _order(named, given)
        moved = (pair for at, pair in enumerate(zip(named, given, strict=True)) if order[at] != at) if order else ()
        if any(code in passed for pair in moved for code in pair):
            ours, theirs = (", ".join(each.text for each in side) for side in (named, given))
            return MissedStep(f"`{theirs}` arrives as `{ours}`", "put the two in the same order")
    return None


def _pairs(cast: Cast, use: Code) -> Iterator[tuple[list[Code], list[Code]]]:
    """Names, each with values that may be meant for them. Those for which some values are in order are left out."""
    index = callers.index_around(cast.evidence, use)
    for call in (code for code in index.walk() if len(arguments(code)) > 1):
        for function in index.functions_run_by(call):
            taken = [each for each in definitions.parameters(function) if each.text != "self"]
            if len(taken) >= len(given := arguments(call)):
                yield taken[: len(given)], given
    tuples = [code for code in index.walk() if isinstance(code.node, ast.Tuple)]
    packed = [_parts(each) for each in tuples if _is_handed_on(each)]
    for named in (_parts(each) for each in tuples if isinstance(getattr(each.node, "ctx", None), ast.Store)):
        fitting = [(given, order) for given in packed if (order := _order(named, given))]
        if all(order != sorted(order) for _, order in fitting):
            yield from ((named, given) for given, _ in fitting)


def _order(named: list[Code], given: list[Code]) -> list[int] | None:
    """For each value the position of the one name that it mentions, if every name is mentioned once."""
    stems = [_stem(each.node) for each in named]
    if len(named) != len(given) or len(set(stems)) < len(stems) or any(len(stem) < 2 for stem in stems):
        return None  # `x` and `y` are swapped on purpose too often
    found = [{_stem(each) for each in ast.walk(value.node)}.intersection(stems) for value in given]
    order = [stems.index(each.pop()) for each in found if len(each) == 1]
    return order if sorted(order) == list(range(len(named))) else None


def _stem(node: ast.AST) -> str:
    name = node.arg if isinstance(node, ast.arg) else dotted_name(node) or ""
    return name.rpartition(".")[2].removesuffix("s")


def _parts(collection: Code) -> list[Code]:
    return [collection.at(each) for each in getattr(collection.node, "elts", ())]


def _is_handed_on(collection: Code) -> bool:
    outer = next((each.node for each in collection.ancestors() if not isinstance(each.node, ast.Tuple)), None)
    return isinstance(outer, ast.Return | ast.Yield) or (outer is not None and callee_name(outer) == "append")
