"""Translates a jaxpr into a program that can be run again, one operation at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from miscast.frameworks.jax import facts
from miscast.frameworks.jax.internals import core, is_part_of_jax, scan_counts
from miscast.frameworks.jax.stacks import stack_in
from miscast.frameworks.replay.program import Branch, Kind, Lookup, Node, Program, Scan, Slot, Stack, While, joined
from miscast.model import dtypes

_CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "checkpoint": "jaxpr"} | dict.fromkeys(
    ("custom_jvp_call", "custom_vjp_call", "closed_call"), "call_jaxpr"
)
_KINDS = {
    **dict.fromkeys(
        ("reshape", "squeeze", "broadcast_in_dim", "transpose", "slice", "copy", "stop_gradient"), Kind.MOVE
    ),
    **dict.fromkeys(("dot_general", "conv_general_dilated"), Kind.PRODUCT),
    **dict.fromkeys(("sort", "top_k", "argmax", "argmin", "threefry2x32"), Kind.COSTLY),
    **dict.fromkeys(("div", "rsqrt"), Kind.DIVIDE),
    "convert_element_type": Kind.CAST,
    "add": Kind.ADD,
    "sub": Kind.SUBTRACT,
    "mul": Kind.MULTIPLY,
    "select_n": Kind.SELECT,
    "is_finite": Kind.FINITE_TEST,
}
_FOREIGN = ("callback", "ffi_call", "pallas", "custom_partitioning", "call_tf")
_LOOKUPS = ("_take", "take_along_axis")
_TESTS = ("isfinite", "isnan", "isinf", "nan_to_num")


@dataclass(frozen=True)
class _Context:
    place: Callable[[], Stack] = tuple
    is_backward: bool = False
    is_internal: bool = False
    is_loss: bool = False


def program_of(closed: Any, name: str, given: Sequence[Any], is_backward: bool) -> Program:
    """`given` are the arguments of its first call, which mostly still know the lines that made them."""
    program = _function(closed, _Context(is_backward=is_backward), name)
    names = closed.jaxpr.debug_info.arg_names or [""] * len(given)
    for slot, argument, value in zip(program.inputs, names, given, strict=False):
        slot.name = "" if is_part_of_jax(closed.jaxpr) else argument
        slot.made_at = partial(stack_in, getattr(value, "traceback", None))
    return program


def _function(closed: Any, context: _Context, name: str = "") -> Program:
    program = Program([_slot(variable) for variable in closed.jaxpr.invars])
    program.outputs = _inline(program, closed, program.inputs, context, name)
    for node in reversed(program.nodes):  # a derivative is computed in the forward pass, and kept for the backward one
        users = [user for slot in node.outputs for user in program.users.get(slot, ())]
        is_kept = not set(node.outputs).isdisjoint(program.outputs)
        node.is_backward |= bool(users) and not is_kept and all(user.is_backward for user in users) and _is_real(node)
    return program


def _is_real(node: Node) -> bool:
    return all(dtypes.is_float(slot.dtype) for slot in node.outputs) and not node.lookups


def _inline(program: Program, closed: Any, inputs: Sequence[Slot], outer: _Context, name: str) -> list[Slot]:
    jaxpr = getattr(closed, "jaxpr", closed)
    if name == "_one_hot":
        inputs = [_one_hot(program, jaxpr, inputs[0], outer)]
    slots = dict(zip(jaxpr.invars, inputs, strict=True))
    for variable, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=False):
        slots[variable] = _slot(variable, value)
        slots[variable].made_at = partial(stack_in, getattr(value, "traceback", None))

    def read(atom: Any) -> Slot:
        return _slot(atom, np.asarray(atom.val, atom.aval.dtype)) if isinstance(atom, core.Literal) else slots[atom]

    for equation in jaxpr.eqns:
        source, given = equation.source_info, list(map(read, equation.invars))
        is_backward = outer.is_backward or "transpose(" in str(source.name_stack)
        context = replace(outer, place=partial(_place, source.traceback, outer.place), is_backward=is_backward)
        if (called := equation.params.get(_CALLS.get(equation.primitive.name))) is not None:
            results = _call(program, equation, called, given, context)
        else:
            program.nodes.append(node := _node(equation, given, context))
            results = node.outputs
        slots.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _call(program: Program, equation: Any, called: Any, given: list[Slot], context: _Context) -> list[Slot]:
    name, traceback = equation.params.get("name", ""), equation.source_info.traceback
    if name in _TESTS and given:
        program.nodes.append(
            Node(name, Kind.FINITE_TEST, given[:1], [], lambda *_: (), is_internal=context.is_internal)
        )
    if name == "_one_hot" and traceback:
        context = replace(context, is_loss=any("crossentropy" in code.co_name for code in traceback.raw_frames()[0]))
    elif equation.primitive.name == "jit" and name not in _LOOKUPS and is_part_of_jax(called.jaxpr):
        context = replace(context, is_internal=True)
    return _inline(program, called, given, context, name)


def _one_hot(program: Program, jaxpr: Any, labels: Slot, context: _Context) -> Slot:
    counting = next((each.params for each in jaxpr.eqns if each.primitive.name == "iota"), None)
    if counting is None or context.is_internal or len(jaxpr.invars) != 1:
        return labels
    lookup = Lookup(
        "label", 0, None, "zeros", limit=counting["shape"][counting["dimension"]], may_be_void=not context.is_loss
    )
    name = "sparse_categorical_crossentropy" if context.is_loss else "one_hot"
    checked = Slot(labels.dtype, labels.shape)
    program.nodes.append(
        Node(name, Kind.MOVE, [labels], [checked], lambda data, _: data, context.place, lookups=(lookup,))
    )
    return checked


def _node(equation: Any, given: list[Slot], context: _Context) -> Node:
    name, params = equation.primitive.name, equation.params
    outputs = [_slot(variable) for variable in equation.outvars]
    node = Node(
        name,
        _kind(equation),
        given,
        outputs,
        partial(_run, equation),
        context.place,
        context.is_backward,
        context.is_internal,
    )
    if name == "cond":
        node.control, node.bodies = Branch(), tuple(_function(each, context) for each in params["branches"])
    elif name == "scan" and "jaxpr" in params:
        node.control = Scan(*scan_counts(params), params["length"], params["reverse"])
        node.bodies = (_function(params["jaxpr"], context),)
    elif name == "while":
        _make_a_loop(node, params, context)
    elif not (context.is_internal or context.is_backward):
        node.lookups = _lookups(name, params, given)
    node.kind = Kind.OTHER if node.control else node.kind
    return node


def _make_a_loop(node: Node, params: Any, context: _Context) -> None:
    """The test's and the step's constants go round with the state, and come out after it."""
    tested, fixed = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    node.inputs = [*node.inputs[fixed:], *node.inputs[:fixed]]
    size = len(node.outputs)
    test, step = (Program([Slot(slot.dtype, slot.shape) for slot in node.inputs]) for _ in range(2))
    test.outputs = _inline(
        test, params["cond_jaxpr"], [*test.inputs[size : size + tested], *test.inputs[:size]], context, ""
    )
    state = _inline(step, params["body_jaxpr"], [*step.inputs[size + tested :], *step.inputs[:size]], context, "")
    step.outputs = [*state, *step.inputs[size:]]
    node.control, node.bodies = While(), (test, step)


def _lookups(name: str, params: Any, given: list[Slot]) -> tuple[Lookup, ...]:
    """A mode or a fill value that the program chose is its own business."""
    if name == "dynamic_slice":  # as `rows[at]` is, where `at` is one number
        axes = (axis for axis, size in enumerate(params["slice_sizes"]) if size == 1)
        return tuple(Lookup("index", 1 + axis, 0, "clamped", (axis,), counts_from_end=True) for axis in axes)
    if name != "gather":
        return ()
    axes, fill, mode = params["dimension_numbers"].start_index_map, params["fill_value"], params["mode"]
    is_filled = mode == jax.lax.GatherScatterMode.FILL_OR_DROP and dtypes.is_float(given[0].dtype)
    gives_nan = is_filled and (fill is None or bool(np.isnan(np.float64(fill))))
    is_whole_rows = all(params["slice_sizes"][axis] == 1 for axis in axes)
    if not is_whole_rows or not (gives_nan or mode == jax.lax.GatherScatterMode.PROMISE_IN_BOUNDS):
        return ()
    is_table = tuple(axes) == (0,) and len(given[0].shape or ()) == 2 and dtypes.is_float(given[0].dtype)
    return (
        Lookup(
            "id" if is_table else "index", 1, 0, "nan" if gives_nan else "clamped", tuple(axes), counts_from_end=True
        ),
    )


def _kind(equation: Any) -> Kind:
    name = equation.primitive.name
    if _has_effects(equation):
        return Kind.OPAQUE
    is_costly = name.startswith("random_") or any(True for _ in core.jaxprs_in_params(equation.params))
    return _KINDS.get(name, Kind.COSTLY if is_costly and "scatter" not in name else Kind.OTHER)


def _has_effects(equation: Any) -> bool:
    if equation.effects or any(word in equation.primitive.name for word in _FOREIGN):
        return True
    return any(_has_effects(each) for inner in core.jaxprs_in_params(equation.params) for each in inner.eqns)


def _run(equation: Any, inputs: list[Any], is_wide: bool) -> Sequence[Any]:
    primitive, params = equation.primitive, equation.params
    if is_wide:
        params = {key: np.dtype("float32") if _is_half(value) else value for key, value in params.items()}
    with equation.ctx.manager:
        results = primitive.bind(*inputs, **primitive.get_bind_params(params))
    return results if primitive.multiple_results else [results]


def _is_half(value: Any) -> bool:
    return isinstance(value, np.dtype) and value.name in dtypes.HALF


def _slot(variable: Any, constant: Any = None) -> Slot:
    is_array = isinstance(variable.aval, core.ShapedArray) and isinstance(variable.aval.dtype, np.dtype)
    return Slot(variable.aval.dtype.name if is_array else "object", facts.shape_of(variable.aval), constant=constant)


def _place(traceback: Any, outer: Callable[[], Stack]) -> Stack:
    return joined(stack_in(traceback), outer())
