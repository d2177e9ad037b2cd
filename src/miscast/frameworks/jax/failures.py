"""Sorts JAX's errors into the symptoms that the rules know, and gathers the evidence of each."""

import re
from dataclasses import replace
from types import SimpleNamespace

from miscast.frameworks.common.trial_casts import all_towards
from miscast.frameworks.jax import calls, callsite, control, facts
from miscast.frameworks.jax.calls import Call, Slot
from miscast.frameworks.jax.gather import Scene
from miscast.frameworks.jax.stacks import Failure, failure_of
from miscast.messages.message import suspect
from miscast.model import dtypes
from miscast.model.evidence import ONLY_ONCE, Evidence
from miscast.model.facts import DeviceFault, DtypeFault, Facts, ShapeFault
from miscast.model.operands import Role
from miscast.model.verdicts import Conversion, Repair
from miscast.source.frames import Frame, inside_libraries
from miscast.source.handlers import Fate, fate_of

_ERRORS = (TypeError, ValueError, IndexError, NotImplementedError)
_WANTS_INTEGERS = re.compile(r"type.*\b(an |numpy\.)?integer", re.IGNORECASE)
_BITWISE = re.compile(r"(and|or|xor|not) does not accept")
_COUNTER = re.compile(r"(^|_)(step|steps|count|counter|epoch|key|rng|seed|ids?|idx|index|labels?|tokens?)$")

# The error that a hook has just failed to repair, which is not to be judged again on its way out.
unrepaired = SimpleNamespace(message="")


def examine(error: BaseException) -> Evidence | None:
    """The evidence of an error that it is too late to repair."""
    failure = open_failure(error, even_if_kept=True)
    if failure is None:
        return None
    if not failure.inside:
        return _of_a_library(failure)
    if control.is_mismatch(failure):
        evidence = next((each for _, each in control.mismatches(failure)), None)
    else:
        frame = _differentiating(failure)
        call = calls.call_in(frame) if frame else calls.failed_call(failure)
        evidence = evidence_of(failure, call, slots_of(failure, call)) if call else None
    return evidence and replace(evidence, no_retry=ONLY_ONCE)


def open_failure(error: BaseException, *, even_if_kept: bool = False) -> Failure | None:
    """None unless it is about operands, nobody has judged it yet, and the program does not expect it."""
    if not isinstance(error, _ERRORS) or type(error).__module__.startswith("jax.errors"):
        return None
    if unrepaired.message and unrepaired.message in str(error):
        return None
    failure = failure_of(error)
    if not (control.is_mismatch(failure) or _symptom_of(error)):
        return None
    fate = fate_of(type(error), failure.outside)
    return failure if fate is Fate.UNCAUGHT or (even_if_kept and fate is Fate.KEPT) else None


def is_of_a_gradient(failure: Failure) -> bool:
    return failure.raiser.startswith(("_check_input_dtype_", "_check_scalar"))


def _differentiating(failure: Failure) -> Frame | None:
    frames = failure.inside if is_of_a_gradient(failure) else ()
    return next((frame for frame in frames if frame.function in ("value_and_grad_f", "jacfun")), None)


def is_of_a_selector(failure: Failure) -> bool:
    """The index of a `switch` and the bounds of a `fori_loop` are checked before anything is traced."""
    return failure.raiser in ("switch", "fori_loop")


def is_of_a_tangent(failure: Failure) -> bool:
    """`jvp` compares each tangent with its primal before it calls the function."""
    return failure.raiser == "_jvp"


def slots_of(failure: Failure, call: Call) -> list[Slot]:
    symptom = _symptom_of(failure.error)
    if frame := _differentiating(failure):
        if symptom is ShapeFault:
            return [Slot(frame.variables["ans"], "output")] if facts.is_array(frame.variables.get("ans")) else []
        chosen = frame.variables["argnums"]
        positions = {at % len(call.args) for at in ((chosen,) if isinstance(chosen, int) else chosen)}
        leaves = (slot for slot in call.leaves if facts.is_array(slot.value) or facts.is_number(slot.value))
        return [
            replace(slot, parameter="argument", role=Role.DATA)
            for slot in leaves
            if slot.argument in positions and not facts.dtype_of(slot.value).startswith(("float", "bfloat", "complex"))
        ]
    if is_of_a_tangent(failure):
        named = failure.inside[0].variables
        sides = {"primals": named.get("p"), "tangents": named.get("t")}
        found = {slot.parameter: slot for slot in call.leaves if sides.get(slot.parameter) is slot.value}
        return [replace(slot, parameter=side.removesuffix("s")) for side, slot in found.items()]
    if symptom is DeviceFault:
        return [replace(slot, role=Role.DATA) for slot in call.slots if facts.device_of(slot.value)]
    if symptom is ShapeFault:
        return [replace(slot, role=Role.DATA) for slot in call.slots if facts.is_array(slot.value)]
    if "bincount" in str(failure.error):
        return [replace(slot, role=Role.INDEX) for slot in call.slots[:1]]
    return [slot for slot in call.slots if slot.role is Role.INDEX or not is_of_a_selector(failure)]


def evidence_of(failure: Failure, call: Call, slots: list[Slot]) -> Evidence | None:
    symptom, message = _symptom_of(failure.error), str(failure.error)
    if symptom is None or not slots:
        return None
    scene = Scene(symptom(), failure.frames, failure.outside)
    operands = scene.operands(call, slots)
    evidence = scene.evidence(call.name.strip("_"), operands, message=message)
    if is_of_a_gradient(failure):
        return _of_a_gradient(evidence) if symptom is DtypeFault else replace(evidence, operation="grad")
    if symptom is not DtypeFault:
        return evidence
    if is_of_a_selector(failure):
        remedies = all_towards([each.dtype for each in operands], [facts.canonical(int)])
        return replace(evidence, remedies=remedies) if remedies else None
    if is_of_a_tangent(failure):
        floats = [each.dtype for each in operands if not dtypes.is_integer(each.dtype) and each.dtype != "bool"]
        casts = tuple(Conversion(at, kind) for kind in floats for at, each in enumerate(operands) if each.dtype != kind)
        return replace(evidence, remedies=tuple(Repair((cast,)) for cast in casts)) if casts else None
    if not call.is_repeatable:
        return None
    if _BITWISE.match(message) and all(each.values is None or each.values.binary for each in operands):
        operands = tuple(replace(each, role=Role.MASK) for each in operands)
    return replace(evidence, operands=operands, remedies=calls.accepted_casts(call, slots, operands))


def _of_a_gradient(evidence: Evidence) -> Evidence | None:
    if "holomorphic=True requires" in (evidence.message or ""):
        return None
    floats = Repair(tuple(Conversion(at, facts.canonical(float)) for at in range(len(evidence.operands))))
    names = [
        str(name) for each in evidence.operands for name in (*each.path[-1:], (each.name or "").rpartition(".")[2])
    ]
    kinds = {each.dtype for each in evidence.operands}
    is_state = any(map(_COUNTER.search, names)) or not all(kind.startswith("int") for kind in kinds)
    found = DtypeFault(demand="a gradient can be taken only with respect to floats", is_not_trainable=is_state)
    return replace(evidence, facts=found, operation=(evidence.message or "grad").split()[0], remedies=(floats,))


def _of_a_library(failure: Failure) -> Evidence | None:
    """Libraries check for themselves that labels and ids are integers. The user's own checks are their business."""
    frames = inside_libraries(failure.outside)
    if not frames or not _WANTS_INTEGERS.search(str(failure.error)):
        return None
    given = [value for value in frames[0].arguments()[0] if facts.is_array(value)]
    if len(given) != 1 or not dtypes.is_float(facts.dtype_of(given[0])):
        return None
    scene, name = Scene(DtypeFault(), failure.frames, failure.outside), frames[-1].function
    operands = scene.operands(Call(name, _of_a_library, ()), [Slot(given[0], "input", Role.INDEX)])
    name = callsite.operation_name(failure.outside[len(frames) :], name)
    remedies = (Repair((Conversion(0, facts.canonical(int)),)),)
    return scene.evidence(name, operands, str(failure.error), remedies=remedies, no_retry=ONLY_ONCE)


def _symptom_of(error: BaseException) -> type[Facts] | None:
    reading = suspect(str(error))
    if reading is None or reading.fault not in ("mismatch", "unsupported-dtype"):
        return None
    # Many of JAX's messages print a sharding, so the mere word "device" tells nothing.
    kinds = [kind for kind in reading.topics if kind != "device"] if reading.is_guess else [reading.kind]
    return {"device": DeviceFault, "shape": ShapeFault}.get(kinds[0], DtypeFault) if kinds else None
