"""Values against what their receiver declares: signatures, TFLite inputs, table keys, padding and `TensorArray`s."""

import ast
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, NoReturn
from weakref import WeakSet

import tensorflow as tf
from tensorflow.lite.python import interpreter
from tensorflow.python.data.ops import padded_batch_op
from tensorflow.python.eager.polymorphic_function import polymorphic_function
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction
from tensorflow.python.ops import lookup_ops
from tensorflow.python.util import traceback_utils

from miscast.frameworks.common import arrays, guard
from miscast.frameworks.common.patches import Function, Patches
from miscast.frameworks.tensorflow import datasets, facts, failures, schemas
from miscast.frameworks.tensorflow.gather import gather
from miscast.frameworks.tensorflow.schemas import Slot
from miscast.model.contracts import Component, Contract, Source
from miscast.model.evidence import Evidence
from miscast.model.facts import Coerced, WrongArgument
from miscast.model.places import Span
from miscast.model.stored import KeyPath
from miscast.model.verdicts import Conversion, Repair
from miscast.source.files import Code, code_at, source_file
from miscast.source.flow import Tracer
from miscast.source.frames import Frame, live_frames, user_stack
from miscast.source.ownership import IS_USER_FILE, absolute_path
from miscast.source.syntax import argument, callee_name, keyword

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_ERRORS = (TypeError, ValueError, tf.errors.InvalidArgumentError)
_TABLES = ("InitializableLookupTableBase", "StaticVocabularyTable", "MutableHashTable", "DenseHashTable")

_called: WeakSet[Any] = WeakSet()


@dataclass(frozen=True)
class _Demand:
    """What one value has to be. The path leads to the spec from the declaration."""

    value: Any
    spec: Any
    path: KeyPath = ()

    @property
    def component(self) -> Component:
        actual = schemas.dtype_of(self.value) or ""
        return Component(self.path, self.spec.dtype.name, actual, facts.shape_of(self.spec), facts.shape_of(self.value))


@dataclass(frozen=True)
class _Receiver:
    demands: Sequence[_Demand]
    takes: str  # the words between its name and a dtype
    declared: Span | None = None
    converts_arrays: bool = False
    source: Source = "signature"
    parameter: str = "argument"  # what to call a value that has no name
    place: Code | None = None  # of the one value, if the user's call does not show it


def install(patches: Patches) -> None:
    patches.set(polymorphic_function.Function, "__call__", _checking_calls(polymorphic_function.Function.__call__))
    patches.wrap(ConcreteFunction, "_call_impl", _call_concrete)
    patches.wrap(interpreter.Interpreter, "set_tensor", partial(_checked, _lite_tensor))
    patches.wrap(interpreter.SignatureRunner, "__call__", partial(_checked, _lite_signature))
    for table in _TABLES:
        patches.wrap(getattr(lookup_ops, table), "lookup", partial(_checked, _table))
    patches.wrap(padded_batch_op, "_padding_value_to_tensor", partial(_checked, _padding))
    patches.wrap(tf.TensorArray, "write", _write)


def declaration_of(function: Any) -> Span | None:
    """The decorator that gives a function of the user's its `input_signature`."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or not IS_USER_FILE[code.co_filename]:
        return None
    for each in source_file(absolute_path(code.co_filename)).walk():
        if isinstance(each.node, ast.FunctionDef) and each.node.name == code.co_name and each.node.decorator_list:
            decorators = [each.at(node) for node in each.node.decorator_list]
            if decorators[0].span.line == code.co_firstlineno:
                return next((call.span for call in decorators if keyword(call, "input_signature")), None)
    return None


def _checking_calls(call: Function) -> Function:
    """Like `_checked`, but a traced function may be called thousands of times a second. So this frame takes the place
    of the one that filters tracebacks, which an error passes through afterwards."""
    raise_filtered = traceback_utils.filter_traceback(_raise)
    is_the_filter = call.__code__ is raise_filtered.__code__  # else another hook of ours is around it
    unfiltered = vars(call)["__wrapped__"] if is_the_filter else call

    @wraps(call)
    def checked(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function._variable_creation_config is None and function.input_signature and function not in _called:
            _called.add(function)
            with guard.investigating():
                _check_arrays(_function(function, *args, **kwargs))
        try:
            return unfiltered(function, *args, **kwargs)
        except Exception as error:
            mended = _mend(error, _function, ((function, *args), kwargs)) if isinstance(error, _ERRORS) else None
            if not mended:
                return raise_filtered([error])
        return call(*mended[0], **mended[1])

    return checked


def _raise(errors: list[Exception]) -> NoReturn:
    raise errors.pop()  # a frame that kept the error would form a cycle with it, and keep the program's tensors


def _call_concrete(call: Function, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _checked(_concrete, lambda own, /, *given, **named: call(own, given, named), function, *args, **kwargs)


def _checked(read: Callable[..., _Receiver], call: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Each of these receivers checks its inputs before it does anything, so a second call repeats nothing."""
    try:
        return call(*args, **kwargs)
    except _ERRORS as error:
        mended = _mend(error, read, (args, kwargs))
        if not mended:
            raise
    return call(*mended[0], **mended[1])


def _mend(error: Exception, read: Callable[..., _Receiver], given: Arguments) -> Arguments | None:
    receiver = _Receiver((), "")
    if not guard.state.busy:
        with guard.investigating():
            receiver = read(*given[0], **given[1])
    demands = [each for each in receiver.demands if schemas.dtype_of(each.value) is not None]
    strict = [each for each in demands if not receiver.converts_arrays or tf.is_tensor(each.value)]
    wrong = [each for each in strict if schemas.dtype_of(each.value) != each.spec.dtype.name]
    if not wrong:
        if any(not each.component.shape_fits for each in demands):
            failures.submit(error, partial(_about_declaration, receiver, demands))
        return None
    slots = [Slot(receiver.parameter, each.value) for each in wrong]
    repair = failures.submit(error, partial(_about_values, replace(receiver, demands=wrong), given), slots)
    if repair is None:
        return None
    new = {id(slot.value): value for slot, value in failures.conversions(repair, slots)}
    return tf.nest.map_structure(lambda value: new.get(id(value), value), given)  # type: ignore[no-any-return]


def _about_values(to: _Receiver, given: Arguments, frames: list[Frame]) -> Evidence:
    slots = [Slot(to.parameter, each.value) for each in to.demands]
    remedy = Repair(tuple(Conversion(at, each.spec.dtype.name) for at, each in enumerate(to.demands)))
    found = WrongArgument(Contract(to.source, to.declared, tuple(each.component for each in to.demands)), to.takes)
    return gather(found, "call", slots, frames, (remedy,), args=given[0], kwargs=given[1], places=[to.place])


def _about_declaration(to: _Receiver, demands: Sequence[_Demand], frames: list[Frame]) -> Evidence:
    components = tuple(replace(each.component, actual=each.spec.dtype.name) for each in demands)
    return failures.misdeclared(Contract("signature", to.declared, components), "call", user_stack(frames))


def _check_arrays(receiver: _Receiver) -> None:
    """An array is converted to the declared dtype, whatever that does to it."""
    for demand in receiver.demands:
        if arrays.is_array(demand.value) and (damage := arrays.damage_from(demand.value, demand.spec.dtype.name)):
            contract = Contract("signature", receiver.declared, (demand.component,))
            failures.warn(partial(_about_damage, Coerced(contract, damage)))


def _about_damage(found: Coerced, frames: list[Frame]) -> Evidence:
    return Evidence(found, "call", user_stack(frames), framework="tensorflow")


def _paired(spec: Any, value: Any, path: KeyPath) -> Iterator[_Demand]:
    if isinstance(spec, tf.TensorSpec):
        yield _Demand(value, spec, path)
    elif isinstance(spec, Mapping) and isinstance(value, Mapping):
        for key in (key for key in spec if key in value):
            yield from _paired(spec[key], value[key], (*path, key))
    elif isinstance(spec, (list, tuple)) and isinstance(value, (list, tuple)):
        for at, pair in enumerate(zip(spec, value, strict=False)):
            yield from _paired(*pair, (*path, at))


def _function(function: Any, /, *args: Any, **kwargs: Any) -> _Receiver:
    if tf.config.functions_run_eagerly():  # the Python function gets its arguments as they are
        return _Receiver((), "")
    traces = vars(function).get("concrete_functions", ())  # of a function restored from a SavedModel
    if not function.input_signature and len(traces) == 1:
        return _concrete(traces[0], *args, **kwargs)
    specs, names = function.input_signature or (), list(function.function_type.parameters)
    given = [*args, *(kwargs.get(name) for name in names[len(args) :])]
    declared = declaration_of(function.python_function) if specs else None
    return _Receiver(list(_paired(specs, given, ())), "the signature takes", declared, converts_arrays=True)


def _concrete(function: Any, /, *args: Any, **kwargs: Any) -> _Receiver:
    positional, named = function.structured_input_signature or ((), {})
    by_name = {spec.name: spec for spec in positional if isinstance(spec, tf.TensorSpec)} | dict(named)
    positional = positional or (list(named.values()) if len(named) == 1 else ())
    demands = [*_paired(positional, args, ()), *_paired(by_name, kwargs, ())]
    return _Receiver(demands, "the signature takes", converts_arrays=True)


def _lite_demand(value: Any, details: Mapping[str, Any]) -> _Demand:
    sizes = [None if size < 0 else int(size) for size in details["shape_signature"]]
    return _Demand(value, tf.TensorSpec(sizes, details["dtype"]), (details["name"],))


def _lite_tensor(model: Any, tensor_index: int, value: Any) -> _Receiver:
    inputs = [each for each in model.get_input_details() if each["index"] == tensor_index]
    return _Receiver([_lite_demand(value, each) for each in inputs], "the model's input is")


def _lite_signature(runner: Any, /, **values: Any) -> _Receiver:
    inputs = runner.get_input_details()
    return _Receiver([_lite_demand(values[n], inputs[n]) for n in inputs if n in values], "the model's input is")


def _table(table: Any, keys: Any = None, *args: Any, **kwargs: Any) -> _Receiver:
    return _Receiver([_Demand(keys, tf.TensorSpec(None, table.key_dtype))], "the table's keys are")


def _padding(value: Any, dtype: Any) -> _Receiver:
    """Equal numbers are one object, so the value alone does not tell which component it is for."""
    frames = live_frames()
    building = next(frame.variables for frame in frames if "input_dataset" in frame.variables)
    given = dict(datasets.leaves(building.get("padding_values")))
    specs = datasets.leaves(building["input_dataset"].element_spec)
    path = next((path for path, spec in specs if spec.dtype == dtype and given.get(path) is value), ())
    stack = user_stack(frames)
    call = code_at(stack[0]) if stack else None
    written = call and argument(call, "padding_values", 2)
    hops = Tracer(stack).back_from(written, path) if written else ()
    place = next((hop.code for hop in hops if not hop.path), None)
    demands = [_Demand(value, tf.TensorSpec((), dtype), path)] if facts.shape_of(value) == () else []
    return _Receiver(demands, "the component that it pads is", parameter="padding value", place=place)


def _write(write: Function, array: Any, index: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
    """In a graph, a `TensorArray` takes any dtype, and fails when the graph runs."""
    if isinstance(value, tf.Tensor) and value.dtype != array.dtype:
        words = "TensorArray dtype is" if tf.executing_eagerly() else "Invalid data types; op elements"
        error = tf.errors.InvalidArgumentError(None, None, words)
        if failures.submit(error, partial(_about_a_write, array, index, value)) is not None:
            value = tf.cast(value, array.dtype)
    return write(array, index, value, *args, **kwargs)


def _about_a_write(array: Any, index: Any, value: Any, frames: list[Frame]) -> Evidence | None:
    stack, demand = user_stack(frames), _Demand(value, tf.TensorSpec(None, array.dtype))
    call = code_at(stack[0]) if stack else None
    if call is None:
        return None
    if callee_name(call.node) == "map_fn":
        return failures.misdeclared(Contract("map_fn", call.span, (demand.component,)), "map_fn", stack)
    hops = Tracer(stack).back_from(call)
    made = next((hop.code.span for hop in hops if callee_name(hop.code.node) == "TensorArray"), None)
    receiver = _Receiver([demand], "the `TensorArray` holds", made, source="tensor array", parameter="value")
    return _about_values(receiver, ((array, index, value), {}), frames)
