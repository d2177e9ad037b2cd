"""Loops whose carry changes on its way through the body, and branches whose results differ."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax

from miscast.frameworks.common.trial_casts import all_towards
from miscast.frameworks.jax import callsite, facts
from miscast.frameworks.jax.gather import Scene
from miscast.frameworks.jax.graph import Traced
from miscast.frameworks.jax.internals import core
from miscast.frameworks.jax.stacks import Failure
from miscast.model import dtypes
from miscast.model.evidence import Evidence
from miscast.model.facts import DtypeFault, ShapeFault
from miscast.model.operands import Operand
from miscast.model.origins import How
from miscast.source.files import Code, code_at
from miscast.source.flow import results_of
from miscast.source.frames import nearest_user_frame
from miscast.source.functions import has_side_effects, source_of
from miscast.source.syntax import argument, callee_name

_STARTS = {"scan": ("init", 1), "while_loop": ("init_val", 2), "fori_loop": ("init_val", 3)}

Mismatch = tuple[int, Evidence]
"""By leaf. The operands of a loop are the start, then the body's result. Those of branches are the result of each."""


@dataclass(frozen=True)
class Body:
    """A loop's body or a branch, as JAX traced it."""

    name: str
    function: Any
    closed: Any  # its jaxpr, which takes the constants first
    constants: list[Any]
    results: Any = None  # their abstract values, as a flat tree. A condition has a lone one

    def traced(self, arguments: list[Any], is_loop: bool = False) -> Traced:
        return Traced(self.closed.jaxpr, [*self.constants, *arguments], is_loop=is_loop)

    def replay(self, casts: dict[int, str], *args: Any) -> Any:
        """What the function does, with some results cast, and without running its Python again."""
        results = core.eval_jaxpr(self.closed.jaxpr, (), *self.constants, *jax.tree.leaves(args))
        return results[0] if self.results is None else self.results.update(facts.cast_some(results, casts)).unflatten()

    def takes(self, position: int, dtype: str) -> bool:
        """Whether the trace holds for an argument of this dtype, because all it does with it is cast it to that."""
        jaxpr = self.closed.jaxpr
        variable = jaxpr.invars[len(self.constants) + position]
        uses = [equation for equation in jaxpr.eqns if any(each is variable for each in equation.invars)]
        is_cast = all(use.primitive.name == "convert_element_type" and use.params["new_dtype"] == dtype for use in uses)
        return is_cast and not any(result is variable for result in jaxpr.outvars)


@dataclass(frozen=True)
class Loop:
    start: list[Any]
    paths: list[facts.Keys]
    body: Body
    condition: Body | None
    functions: list[Any]  # the program's own, which JAX may have wrapped
    is_counted: bool  # a `fori_loop`, whose carry JAX has put behind a counter

    def can_replay(self, position: int, dtype: str) -> bool:
        return all(each.takes(position, dtype) for each in (self.body, self.condition) if each is not None)

    @property
    def is_pure(self) -> bool:
        """Whether tracing the program's functions again would repeat no side effect that their source shows."""
        return not any(has_side_effects(code) for function in self.functions for code in _sources(function))


def is_mismatch(failure: Failure) -> bool:
    return failure.raiser in ("_check_carry_type", "_check_branch_outputs") and "must have equal" in str(failure.error)


def mismatches(failure: Failure) -> Iterator[Mismatch]:
    return _of_a_loop(failure) if failure.raiser == "_check_carry_type" else _of_branches(failure)


def loop_of(failure: Failure) -> Loop:
    frame = failure.frame_of("scan", "while_loop")
    named, condition = frame.variables, None
    if frame.function == "scan":
        start, body = named["init_flat"], Body("body", named["f"], named["jaxpr"], named["consts"], named["out_avals"])
    else:
        start = named["init_val_flat"]
        body = Body("body", named["body_fun"], named["body_jaxpr"], named["body_consts"], named["body_out_avals"])
        condition = Body("condition", named["cond_fun"], named["cond_jaxpr"], named["cond_consts"])
    outer = failure.inside[failure.inside.index(frame) :][:4]
    counted = next((each for each in outer if each.function == "fori_loop"), None)
    functions = [counted.variables["body_fun"]] if counted else [body.function, condition and condition.function]
    paths = [facts.keys_of(path)[bool(counted) :] for path, _ in jax.tree.leaves_with_path(start.unflatten())]
    return Loop(list(start), paths, body, condition, functions, counted is not None)


def branches_of(failure: Failure) -> tuple[list[Body], list[Any]]:
    frame = failure.frame_of("cond", "_switch_internal")
    named = frame.variables
    if frame.function == "cond":
        results = {"true": named["out_avals"], "false": named["false_out_avals"]}
        parts = [
            (f"{side} branch", named[f"{side}_fun"], named[f"{side}_jaxpr_"], named[f"{side}_consts"], results[side])
            for side in results
        ]
    else:
        names = [f"branch {number}" for number in range(len(named["branches"]))]
        parts = list(
            zip(names, *(named[key] for key in ("branches", "jaxprs_", "all_consts", "out_avalss")), strict=True)
        )
    return [Body(*part) for part in parts], list(named["args"])


def _of_a_loop(failure: Failure) -> Iterator[Mismatch]:
    loop, scanning = loop_of(failure), failure.frame_of("scan", "while_loop")
    traced = loop.body.traced([*loop.start, *scanning.variables.get("xs_flat", ())], is_loop=True)
    prefix = (0,) if scanning.function == "scan" and not loop.is_counted else ()
    demand = "what the body returns is the next step's carry, so it must have the dtype and shape of the first"
    for leaf, (start, path) in enumerate(zip(loop.start, loop.paths, strict=True)):
        result = traced.result(leaf)
        if (scene := _scene(failure, [start, result], demand)) is None:
            continue
        operands = (
            scene.with_history(_start(scene, start, path), start),
            scene.with_history(_result(scene, result, "body", loop.functions[0], (*prefix, *path)), result),
        )
        # Zeros follow a body that gives integers, or that casts its result. Otherwise they may be an accumulator.
        is_cast = [step.how for step in operands[1].history[:1]] == [How.CAST]
        evidence = _evidence(scene, failure, operands, is_cast or not dtypes.is_float(operands[1].dtype))
        if isinstance(evidence.facts, DtypeFault) and not loop.can_replay(leaf, operands[1].dtype) and not loop.is_pure:
            refusal = "the loop would have to be traced again, and its body has side effects"
            evidence = replace(evidence, no_retry=refusal)
        yield leaf, evidence


def _of_branches(failure: Failure) -> Iterator[Mismatch]:
    branches, given = branches_of(failure)
    traced = [branch.traced(given) for branch in branches]
    demand = "every branch must return the same dtypes and shapes, whichever of them is taken"
    for leaf, (path, _) in enumerate(jax.tree.leaves_with_path(branches[0].results.unflatten())):
        results = [each.result(leaf) for each in traced]
        if (scene := _scene(failure, results, demand)) is not None:
            operands = tuple(
                scene.with_history(_result(scene, result, branch.name, branch.function, facts.keys_of(path)), result)
                for branch, result in zip(branches, results, strict=True)
            )
            yield leaf, _evidence(scene, failure, operands, follows=True)


def _scene(failure: Failure, values: list[Any], demand: str) -> Scene | None:
    if len(set(map(facts.shape_of, values))) > 1:
        return Scene(ShapeFault(demand), failure.frames, failure.outside)
    differ = len(set(map(facts.dtype_of, values))) > 1
    return Scene(DtypeFault(demand=demand), failure.frames, failure.outside) if differ else None


def _evidence(scene: Scene, failure: Failure, operands: tuple[Operand, ...], follows: bool) -> Evidence:
    kinds = [each.dtype for each in operands]
    remedies = list(all_towards(kinds, dict.fromkeys(kinds)))
    cheap = [
        remedy
        for remedy in remedies
        if follows and all(_is_placeholder(operands[each.operand]) for each in remedy.conversions)
    ]
    name = failure.inside[1].function.removesuffix("_internal").strip("_")
    remedies = cheap if len(cheap) == 1 else remedies
    return scene.evidence(name, operands, message=str(failure.error), remedies=tuple(remedies))


def _is_placeholder(operand: Operand) -> bool:
    """Zeros, or another whole constant, whose dtype nobody chose."""
    step = operand.history[0] if operand.history else None
    code = code_at(step.stack[0]) if step and step.stack and step.how in (How.MADE, How.CONVERTED) else None
    values = operand.values
    is_constant = values is not None and values.whole and values.lowest == values.highest and values.magnitude <= 1
    return is_constant and code is not None and not any(word in code.text for word in ("dtype", "float", "int"))


def _start(scene: Scene, value: Any, path: facts.Keys) -> Operand:
    operand = scene.describe(value, "first carry")
    caller = nearest_user_frame(scene.outside)
    call = caller and caller.code
    if call and (start := _STARTS.get(callee_name(call.node) or "")) and (code := argument(call, *start)):
        return callsite.at(operand, code, path)
    return callsite.locate(callsite.callsite(scene.outside, (), {}), operand, scene.graph.aliases(value))


def _result(scene: Scene, value: Any, of: str, function: Any, path: facts.Keys) -> Operand:
    operand, sources = scene.describe(value, f"{of}'s result"), _sources(function)
    returned = results_of(sources[0]) if len(sources) == 1 else []
    return callsite.at(operand, returned[0], path) if len(returned) == 1 else operand


def _sources(function: Any, depth: int = 3) -> list[Code]:
    """The function's source if it is the user's, or else that of the user's functions that a library wrapped in it."""
    if not callable(function) or not depth:
        return []
    if isinstance(function, partial):
        return _sources(function.func, depth)
    code = getattr(function, "__code__", None)
    if code is not None and (source := source_of(code)) is not None:
        return [source]
    inner = [getattr(function, "__wrapped__", None) or (code is None and type(function).__call__)]
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # not assigned yet
            inner.append(cell.cell_contents)
    return list(dict.fromkeys(source for each in inner for source in _sources(each, depth - 1)))
