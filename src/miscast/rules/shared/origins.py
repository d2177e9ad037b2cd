"""The one place where an operand got its dtype or device, and the way from there to the fault."""

import ast
from dataclasses import dataclass, replace
from itertools import takewhile

from miscast.model import dtypes
from miscast.model.evidence import Evidence
from miscast.model.findings import Note
from miscast.model.operands import Operand, Role
from miscast.model.origins import ARRAY, How, Step
from miscast.model.places import Span
from miscast.rules.shared import wording
from miscast.rules.shared.routes import computes
from miscast.rules.shared.spelling import declaration_in
from miscast.source import definitions
from miscast.source.files import Code, code_at, tighten
from miscast.source.flow import Hop, Tracer
from miscast.source.syntax import called_import, callee, callee_name, dotted_name, imports, receiver

_FILLED_WITH_THE_DEFAULT_DTYPE = ("zeros", "ones", "empty", "full", "eye", "rand", "randn")
_ARRAY_LIBRARIES = ("numpy", "torch", "tensorflow", "jax", "pandas", "sklearn", "copy", "tqdm")


@dataclass(frozen=True)
class Origin:
    step: Step
    span: Span
    route: tuple[Hop, ...]  # from the origin's expression to the operand's; empty if the source does not show it
    is_array: bool = False  # a NumPy expression, found by reading the source
    via: Step | None = None  # a later step that spread the dtype to other values

    @property
    def code(self) -> Code | None:
        return code_at(self.span)

    @property
    def is_written_out(self) -> bool:
        """Whether the user's expression is the step itself, and no library call that took it."""
        code = self.code
        if code is None or not isinstance(code.node, ast.Call):
            return code is not None and isinstance(code.node, (ast.BinOp, ast.Compare))
        called = callee_name(code.node) or ""
        return self.is_array or called == self.step.operation or called.endswith("Tensor")


def device_origin(evidence: Evidence, operand: Operand, through_layers: bool = False) -> Origin | None:
    steps = [step for step in operand.history if step.stack]
    for step, parent in zip(steps, [*steps[1:], None], strict=False):
        is_inherited = step.how in (How.CAST, How.PROMOTED, How.COMPUTED, How.LIKE) or (
            through_layers and step.how is How.LAYER
        )
        is_librarys_state = step.how is How.LIKE and operand.description is not None
        if is_librarys_state or not (is_inherited and parent is not None and parent.device == step.device):
            return origin_at(evidence, operand, step) if step.device == operand.device else None
    return None


def dtype_origin(evidence: Evidence, operand: Operand) -> Origin | None:
    steps: list[Step] = []
    for step in operand.history:
        if step.dtype != operand.dtype and (step.dtype, operand.dtype) != ("complex128", "float64"):
            break
        steps += [step] if step.stack else []
    if any(step.dtype != operand.dtype for step in steps) and steps[-1].dtype == operand.dtype:
        steps = steps[-1:]  # float64 went into a Fourier transform, and came out again
    steps = list(takewhile(lambda step: step.dtype == operand.dtype, steps))
    if not steps:
        return None
    root = steps[-1]
    # float64 and converted data are wrong at their source. Other dtypes are wrong only where they spread.
    blames_source = root.how in (How.CONVERTED, How.LOADED) or (
        operand.dtype == "float64" and root.how is not How.LAYER
    )
    blames_source = blames_source or (root.how is How.MADE and root.operation in _FILLED_WITH_THE_DEFAULT_DTYPE)
    is_odd_layer = operand.holder is not None and operand.holder.model_dtype not in (None, operand.dtype)
    stops = {How.COMPUTED, How.CAST}
    stops |= set() if blames_source else {How.PROMOTED}
    stops |= set() if blames_source and is_odd_layer else {How.LAYER}
    stops |= set() if dtypes.is_float(operand.dtype) else {How.LIKE}
    step = next((step for step in steps if step.how in stops), root)
    via = next((later for later in steps[: steps.index(step)] if later.how is How.PROMOTED), None)
    origin = origin_at(evidence, operand, step, via)
    if (parameter := _cast_by_keras(evidence, operand, step)) is not None:
        return Origin(replace(step, how=How.CAST, operation="Keras"), parameter.span, (), via=via)
    if step.operation == ARRAY and origin.code is not None:
        return Origin(step, array_source(origin.code, (*evidence.stack, *step.stack)).span, (), True, via)
    return (
        _declared_in_numpy(evidence, operand, origin) if step.how in (How.CONVERTED, How.BATCHED) else None
    ) or origin


def data_origin(evidence: Evidence, operand: Operand) -> Origin | None:
    """Where the numbers were made, before they were moved, cast and batched. Arithmetic since then left no step."""
    steps = [step for step in operand.history if step.stack]
    carriers = (How.MOVED, How.CAST, How.BATCHED, How.PROMOTED)
    made = (step for step in steps if step.how not in carriers or step.operation == "autocast")
    step = next(made, steps[-1] if steps else None)
    if step is not None and step.operation == ARRAY and (array := code_at(step.stack[0])):
        return Origin(step, array_source(array, (*evidence.stack, *step.stack)).span, (), True)
    return origin_at(evidence, operand, step) if step else None


def origin_at(evidence: Evidence, operand: Operand, step: Step, via: Step | None = None) -> Origin:
    code = code_at(tighten(step.stack[0]))
    return Origin(step, code.span if code else step.stack[0], route_to(evidence, operand, step.stack), via=via)


def route_to(evidence: Evidence, operand: Operand, stack: tuple[Span, ...]) -> tuple[Hop, ...]:
    """The expressions between the innermost place of `stack` that the source leads back to, and the operand."""
    start = code_at(operand.span)
    hops = list(Tracer((*evidence.stack, *stack)).back_from(start, operand.path)) if start else []
    for span in stack:
        goal = code_at(tighten(span))
        if found := next((hop for hop in hops if hop.code == goal), None):
            return tuple(found.route())
    return ()


def _cast_by_keras(evidence: Evidence, operand: Operand, step: Step) -> Code | None:
    """The parameter through which a layer or a loss is handed a value that Keras has cast. The cast has no line."""
    start, was_another = code_at(operand.span), step is not operand.history[-1]
    is_running = tighten(step.stack[0]) in evidence.stack[1:] and step.how in (How.CAST, How.COMPUTED, How.MOVED)
    if start is None or not (was_another and is_running) or not any("keras" in n for n in imports(start.file).values()):
        return None
    for hop in Tracer(evidence.stack).back_from(start, operand.path):
        bound = definitions.binding_of(hop.code.node.id, hop.code) if isinstance(hop.code.node, ast.Name) else None
        if isinstance(bound, Code) and bound.text != "self":
            return bound
    return None


def array_source(start: Code, calls: tuple[Span, ...], path: definitions.Path = ()) -> Code:
    """The last expression that made or computed the array, before it was only cut up and passed on."""
    for hop in Tracer(calls).back_from(start, path):
        is_own = isinstance(hop.code.node, ast.Call) and definitions.definition_of(callee(hop.code), []) is not None
        is_source = declaration_in(hop.code) is not None or makes_an_array(hop.code)
        if is_source or isinstance(hop.code.node, (ast.List, ast.ListComp)) or (computes(hop, None) and not is_own):
            return hop.code if all(key is definitions.ELEMENT for key in hop.path) else start
    return start


def makes_an_array(code: Code) -> bool:
    is_values = isinstance(code.node, ast.Attribute) and code.node.attr == "values"
    return is_values or callee_name(code.node) == "to_numpy" or called_import(code) in ("numpy.array", "numpy.asarray")


def _declared_in_numpy(evidence: Evidence, operand: Operand, origin: Origin) -> Origin | None:
    """The `astype` or `dtype=` that an array got its dtype from, if it names the dtype that we saw."""
    is_own_conversion = origin.is_written_out and origin.code is not None
    start = origin.code if is_own_conversion else code_at(operand.span)
    if start is None or (is_own_conversion and declaration_in(start) is not None):
        return None
    tracer = Tracer((*evidence.stack, *origin.step.stack))
    for hop in tracer.back_from(start, () if is_own_conversion else operand.path, _settles_the_dtype):
        declared = declaration_in(hop.code)
        if declared is not None and declared.dtype == operand.dtype:
            onward = origin.route[1:] if is_own_conversion else ()
            is_connected = bool(origin.route) or not is_own_conversion
            return Origin(origin.step, hop.code.span, (*hop.route(), *onward) if is_connected else (), True, origin.via)
    return None


def _settles_the_dtype(hop: Hop) -> bool:
    """Nothing before a cast matters, and we do not know what other libraries do with a dtype."""
    library = called_import(hop.code).partition(".")[0]
    is_foreign = library not in ("", *_ARRAY_LIBRARIES) and definitions.definition_of(callee(hop.code), []) is None
    return declaration_in(hop.code) is not None or is_foreign


def device_note(name: str, origin: Origin | None, device: str | None) -> Note:
    if origin is None:
        return Note(f"where {name} was put {wording.on(device)} is unknown")
    there, step = wording.on(device), origin.step
    told = {
        How.MOVED: f"was moved to {'the CPU' if device == 'cpu' else device}",
        How.BATCHED: f"came out of a data loader {there}",
        How.LOADED: f"was loaded {there}",
        How.LAYER: f"was computed by a layer {there}",
    }.get(step.how, f"was made {there}")
    if (source := computed_from(origin)) not in (None, name):
        told = f"is computed from {source}, which {told}"
    return Note(f"{name} {told}{wording.in_function(origin.span)}", origin.span)


def computed_from(origin: Origin) -> str | None:
    """The variable that holds what the origin made, if the operand is computed from it."""
    route = origin.route
    at, first = next(((at, hop.binding) for at, hop in enumerate(route) if hop.binding), (0, None))
    if first is None or first.path or not first.value.contains(route[0].code):
        return None
    later = zip(route[at + 1 :], route[at:], strict=False)
    is_computed = any(computes(hop, earlier) for hop, earlier in later)
    return f"`{first.target.text}`" if is_computed and dotted_name(first.target.node) else None


def dtype_note(name: str, origin: Origin | None, operand: Operand) -> Note:
    dtype = operand.dtype
    if origin is None:
        return Note(f"where {name} became {dtype} is unknown")
    step, code = origin.step, origin.code
    is_implicit = not origin.is_array and not (code and declaration_in(code))
    told = {
        How.CAST: f"was cast to {dtype}" + f" by {step.operation}" * (step.operation in ("autocast", "Keras")),
        How.MOVED: f"was cast to {dtype}",
        How.PROMOTED: f"was promoted to {dtype}",
        How.COMPUTED: f"became {dtype} through `{step.operation.strip('_')}`",
        How.LAYER: f"was computed in {dtype} by a layer",
        How.LOADED: f"was loaded as {dtype}",
        How.LIKE: f"took the dtype {dtype} from another tensor",
    }.get(step.how, f"was made as {dtype}")
    why = ""
    if is_loaded(origin, operand):
        told, why = f"was loaded as {dtype}", ", as the file holds it" * (step.how is How.LOADED and is_implicit)
    elif step.how is How.MOVED and any(each.dtype == dtype for each in _before(step, operand)[:1]):
        told = f"was {dtype} already when it was moved"
    elif step.how in (How.CONVERTED, How.BATCHED) and is_implicit:
        told = f"took {dtype} from its data"
        if code is not None and not origin.is_written_out and step.dtype == "float64" and _is_batched(operand):
            return Note(
                f"{name} became float64 in the loader, which makes that of Python and NumPy floats", origin.span
            )
    spread = f", and spread to other values at {wording.place(origin.via.stack[0])}" if origin.via else ""
    return Note(f"{name} {told}{wording.in_function(origin.span)}{why}{spread}", origin.span)


def is_loaded(origin: Origin, operand: Operand) -> bool:
    """Whether the origin is a call that read the tensor from a file, and perhaps cast it too."""
    steps = (origin.step, *_before(origin.step, operand))
    return any(step.how is How.LOADED and step.stack == origin.step.stack for step in steps)


def load_behind(evidence: Evidence, operand: Operand) -> Origin | None:
    """The call that loaded these weights, or those that computed the operand, in the dtype that it has."""
    steps = list(takewhile(lambda step: step.dtype == operand.dtype, operand.history))
    is_of_a_model = operand.role is Role.WEIGHT or any(step.how is How.LAYER for step in steps)
    origin = origin_at(evidence, operand, steps[-1]) if is_of_a_model and steps[-1:] and steps[-1].stack else None
    return origin if origin is not None and is_loaded(origin, operand) else None


def variable_behind(evidence: Evidence, operand: Operand, origin: Origin | None) -> str | None:
    """For a tensor that only a library has a name for, the user's variable that it was computed from."""
    is_nameless = not (operand.span or operand.name or operand.description) and operand.role is not Role.WEIGHT
    code = origin.code if origin is not None and is_nameless else None
    while code is not None and code.parent is not None and (call := code.parent.parent) and receiver(call) == code:
        code = call  # `load(path).to(device)`
    if code is None or not isinstance(assignment := code.parent_node, ast.Assign):
        return None
    name = dotted_name(assignment.targets[0])
    is_running = any(code.statement.span.covers(span) for span in evidence.stack)
    return f"`{name}`" if name and not is_running else None


def _before(step: Step, operand: Operand) -> tuple[Step, ...]:
    return operand.history[operand.history.index(step) + 1 :] if step in operand.history else ()


def _is_batched(operand: Operand) -> bool:
    return any(step.how is How.BATCHED for step in operand.history)


def reach_notes(evidence: Evidence, reaches: Span | None, spoiled: str) -> list[Note]:
    """Where spoiled numbers were seen to change a result, unless that is the statement that spoiled them."""
    there, here = code_at(reaches), code_at(evidence.location)
    if there is None or here is None or there.statement == here.statement:
        return []
    return [Note(f"the {spoiled} numbers reach a result here", there.span)]
