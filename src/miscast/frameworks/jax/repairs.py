"""Puts a failed call to the host, and prepares its second run if the answer is a repair."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import jax

from miscast.frameworks.common import active, arrays, evidence_cache
from miscast.frameworks.common.patches import Function
from miscast.frameworks.jax import calls, control, facts, failures
from miscast.frameworks.jax.calls import Call, Slot
from miscast.frameworks.jax.internals import BOUNDARY
from miscast.frameworks.jax.stacks import Failure, is_jax
from miscast.model.evidence import Evidence
from miscast.model.verdicts import Conversion, Repair
from miscast.source.frames import traceback_frames

Again = Callable[[], Any] | None
Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Repairs:
    """Each method takes the hook that caught the error, and its arguments. It returns the call to make next."""

    def __init__(self, error: Exception) -> None:
        self._error = error
        passed = traceback_frames(error.__traceback__)
        # An error that came out of the program's own function was judged where it happened.
        failure = failures.open_failure(error) if all(map(is_jax, passed)) else None
        self._failure = failure if failure and failure.inside else None
        self._passed = {frame.frame for frame in passed}

    def operation(self, hook: Function, args: Args, kwargs: Kwargs) -> Again:
        failure, call = self._failure, Call(hook.__name__, hook, args, kwargs)
        if failure is None or control.is_mismatch(failure) or failures.is_of_a_gradient(failure):
            return None
        is_checked_first = failures.is_of_a_selector(failure) or failures.is_of_a_tangent(failure)
        return self._convert(failure, call) if call.is_repeatable or is_checked_first else None

    def inner_operation(self, hook: Function, args: Args, kwargs: Kwargs) -> Again:
        """JAX calls these itself too, and then the operands to convert are those that the program passed."""
        if self._failure is None:
            return None
        callers = [
            each for each in self._failure.inside if each.frame not in self._passed and each.function != BOUNDARY
        ]
        is_programs = len(callers) == 1 if hook.__name__ == "bind" else all(map(calls.only_forwards, callers))
        if hook.__name__ == "__call__":
            hook, args = args[0], args[1:]
        return self._convert(self._failure, Call(hook.__name__, hook, args, kwargs)) if is_programs else None

    def gradient(self, hook: Function, args: Args, kwargs: Kwargs) -> Again:
        """JAX checks the arguments before it calls the function."""
        failure = self._failure
        is_checked = failure is not None and failure.raiser.startswith("_check_input_dtype_")
        return self._convert(failure, Call("grad", hook, args, kwargs)) if failure and is_checked else None

    def jitted_call(self, hook: Function, args: Args, kwargs: Kwargs) -> Again:
        """The function has been traced by now, so only its arguments need to move."""
        failure = self._failure
        if failure is None or "incompatible devices" not in str(self._error):
            return None
        traced, flat, *rest = args
        call = calls.failed_call(failure)
        slots = failures.slots_of(failure, call) if call else []
        is_passed = all(any(slot.value is each for each in flat) for slot in slots)
        repair = self._judge(self._evidence(failure, call, slots)) if call and is_passed else None
        if repair is None:
            return None
        moved = {id(slots[each.operand].value): _converted(slots, each) for each in repair.conversions}

        def again() -> Any:
            results = list(hook(traced, [moved.get(id(each), each) for each in flat], *rest, **kwargs))
            results[5] = None  # without its executable, JAX does not cache this run for the unmoved arguments
            return tuple(results)

        return again

    def control_flow(self, hook: Function, args: Args, kwargs: Kwargs) -> Again:
        failure = self._failure
        if failure is None or not control.is_mismatch(failure):
            return self.operation(hook, args, kwargs) if failure and failures.is_of_a_selector(failure) else None
        casts: dict[int, dict[int, str]] = {}  # for each side, by leaf
        for leaf, evidence in control.mismatches(failure):
            if (repair := self._judge(evidence)) is None:
                return None
            for each in repair.conversions:
                casts.setdefault(each.operand, {})[leaf] = each.dtype or ""
        if not casts:
            return None
        given = signature(hook).bind(*args, **kwargs)
        if failure.raiser == "_check_carry_type":
            _mend_loop(given.arguments, control.loop_of(failure), casts.get(0, {}), casts.get(1, {}))
        else:
            branches = [
                partial(each.replay, casts.get(at, {})) for at, each in enumerate(control.branches_of(failure)[0])
            ]
            is_switch = "branches" in given.arguments
            given.arguments.update(
                {"branches": branches} if is_switch else zip(("true_fun", "false_fun"), branches, strict=True)
            )
        return partial(hook, *given.args, **given.kwargs)

    def _convert(self, failure: Failure, call: Call) -> Again:
        slots = failures.slots_of(failure, call)
        repair = self._judge(self._evidence(failure, call, slots))
        if repair is None:
            return None
        converted = {slots[each.operand].position: _converted(slots, each) for each in repair.conversions}
        run, restored = call.with_leaves(converted).run, repair.result_dtype
        return run if restored is None else lambda: jax.tree.map(partial(facts.cast, dtype=restored), run())

    def _evidence(self, failure: Failure, call: Call, slots: list[Slot]) -> Evidence | None:
        key = (evidence_cache.position_of(failure.outside), str(self._error), *map(_signature, slots))
        return evidence_cache.recall(key, lambda: failures.evidence_of(failure, call, slots))

    def _judge(self, evidence: Evidence | None) -> Repair | None:
        repair = active.host.judge(evidence, self._error) if evidence else None
        failures.unrepaired.message = str(self._error) if evidence and repair is None else ""
        return repair


def _mend_loop(given: Kwargs, loop: control.Loop, starts: dict[int, str], results: dict[int, str]) -> None:
    start, body = ("init", "f") if "init" in given else ("init_val", "body_fun")
    given[start] = jax.tree.unflatten(jax.tree.structure(given[start]), facts.cast_some(loop.start, starts))
    if all(loop.can_replay(*cast) for cast in starts.items()):
        given[body] = partial(loop.body.replay, results)
        if loop.condition is not None:
            given["cond_fun"] = partial(loop.condition.replay, {})
    elif results:
        step = given[body]
        given[body] = lambda *args: facts.cast_some(step(*args), results)


def _converted(slots: list[Slot], conversion: Conversion) -> Any:
    value = slots[conversion.operand].value
    if conversion.dtype:
        return facts.cast(value, conversion.dtype)
    anchor = next(slot.value for slot in slots if facts.device_of(slot.value) == conversion.device)
    return facts.put_beside(value, anchor)


def _signature(slot: Slot) -> object:
    """What a verdict depends on. A repair that was harmless for one batch may lose information in the next."""
    value = facts.beneath(slot.value)
    if isinstance(value, jax.core.Tracer):
        return object()
    values = None if facts.dtype_of(value).startswith("key") else arrays.summarise(value)
    return facts.device_of(value), values and values.band
