"""`jit_compile="auto"` on TensorFlow's pretend GPU.

Where there is a GPU, Keras compiles its steps with XLA, which refuses some programs. On a CPU, XLA is often slower and
gives other numbers. So a step runs as it does under python, and is only put to XLA to see whether that takes it.
"""

import inspect
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, cast
from weakref import WeakSet

import keras
import tensorflow as tf
from keras.src.backend.tensorflow import rnn
from keras.src.trainers.trainer import model_supports_jit

from miscast.frameworks.common import active, guard, pretence
from miscast.frameworks.common.patches import Function, Patches
from miscast.frameworks.keras import declarations
from miscast.frameworks.tensorflow import pretend_gpu
from miscast.model.evidence import Evidence
from miscast.model.facts import XlaUnsupported
from miscast.model.places import Span
from miscast.source.frames import live_frames, user_stack
from miscast.source.ownership import IS_USER_FILE
from miscast.source.positions import line_of

# XLA's words, and what it then needs. They come from its front end, which is the same for every device.
_REFUSALS = {
    r"Detected unsupported operations when trying to compile graph .*?_JIT: (?P<operation>\w+)": None,
    r"Input \d+ to node `(?P<node>[^`]+)` with op (?P<operation>\w+) must be a compile-time constant": (
        "sizes that do not depend on the data"
    ),
    r"XLA compilation requires a fixed tensor list size": "`maximum_iterations` or a fixed size for the gradient",
}
_UNTRIED = "on a GPU Keras compiles this model with XLA, and whether XLA takes it could not be told here"
_COMPILE = inspect.signature(keras.Model.compile)
_compiled_on_a_gpu: WeakSet[Any] = WeakSet()


def install(patches: Patches) -> None:
    setting = keras.Model.jit_compile
    patches.wrap(keras.Model, "_resolve_auto_jit_compile", _resolve)
    patches.set(keras.Model, "jit_compile", property(partial(_read, setting.fget), partial(_write, setting.fset)))
    patches.wrap(declarations.TRAINER, "compile", _compile)
    patches.wrap(keras.Model, "_autoconvert_optionals", _make_step)


def _resolve(resolve: Function, model: Any) -> bool:
    is_compiled: bool = resolve(model)
    gpus, is_distributed = pretend_gpu.current, model._distribute_strategy or tf.distribute.has_strategy()
    if not (is_compiled or is_distributed) and gpus and gpus.are_visible and _supports_jit_on_a_gpu(model):
        _compiled_on_a_gpu.add(model)
    else:
        _compiled_on_a_gpu.discard(model)
    return is_compiled


def _supports_jit_on_a_gpu(model: Any) -> bool:
    return model_supports_jit(model) and not any(map(_would_use_cudnn, model._flatten_layers()))


def _would_use_cudnn(layer: Any) -> bool:
    """Such a layer turns its `supports_jit` off, but only where Keras finds a real GPU."""
    if not isinstance(layer, keras.layers.GRU | keras.layers.LSTM) or layer.use_cudnn not in (True, "auto"):
        return False
    cell = layer.cell
    arguments = (cell.activation, cell.recurrent_activation, layer.unroll, cell.use_bias)
    if isinstance(layer, keras.layers.GRU):
        return bool(rnn._do_gru_arguments_support_cudnn(*arguments, cell.reset_after))
    return bool(rnn._do_lstm_arguments_support_cudnn(*arguments))


def _read(read: Function, model: Any) -> Any:
    return read(model) or (model in _compiled_on_a_gpu and pretence.is_program_asking())


def _write(write: Function, model: Any, value: Any) -> None:
    if pretence.is_program_asking("keras.src.layers.layer", "keras.src.ops.", "tensorflow.python."):  # `__setattr__`
        _compiled_on_a_gpu.discard(model)
    write(model, value)


def _compile(original: Function, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = original(model, *args, **kwargs)
    if _COMPILE.bind(model, *args, **kwargs).arguments.get("jit_compile", "auto") != "auto":
        _compiled_on_a_gpu.discard(model)
    return result


def _make_step(make: Function, model: Any, step: Any) -> Any:
    return make(
        model,
        _tried_with_xla(step, next(iter(declarations.compiled_at(model)), None))
        if model in _compiled_on_a_gpu and not model.run_eagerly
        else step,
    )


def _tried_with_xla(step: Any, compiled: Span | None) -> Function:
    plain = step if hasattr(step, "python_function") else tf.function(step, reduce_retracing=True)
    is_tried = False

    def run(data: Any) -> Any:
        nonlocal is_tried
        result = plain(data)
        if not is_tried and pretend_gpu.current and (failure := _failure_of(plain, data)) is not None:
            pretend_gpu.current.show()
            if refusal := next(filter(None, (re.search(words, failure) for words in _REFUSALS)), None):
                _refuse(refusal, plain.get_concrete_function(data).graph, compiled)
            else:
                active.host.unchecked_at(_UNTRIED, compiled)
        is_tried = True
        return result

    return cast(Function, tf.autograph.experimental.do_not_convert(run))


def _refuse(refusal: re.Match[str], graph: Any, compiled: Span | None) -> None:
    """Raises what a GPU would, unless the run is to go on."""
    error, repair = tf.errors.InvalidArgumentError(None, None, refusal[0]), None
    with guard.investigating():
        kind, node = refusal.groupdict().get("operation", "While"), refusal.groupdict().get("node") or ""
        alike = [each for each in graph.get_operations() if each.type in (kind, f"Stateless{kind}")]
        operation = next((each for each in alike if each.name == node), next(iter(alike), None))
        calls = reversed(list(operation.traceback or ())) if operation else ()
        made = next((line_of(call) for call in calls if IS_USER_FILE[call.filename]), None)
        stack = (*filter(None, [made]), *user_stack(live_frames()))
        found = XlaUnsupported(compiled, _REFUSALS[refusal.re.pattern])
        evidence = Evidence(found, kind, stack, message=refusal[0], framework="tensorflow")
        repair = active.host.judge(evidence, error)
    if repair is None:
        raise error


def _failure_of(plain: Any, data: Any) -> str | None:
    """None if XLA takes the step. Empty if it cannot be asked, as without the shapes."""
    with guard.investigating():
        specs = tf.nest.map_structure(lambda each: each if each is None else tf.type_spec_from_value(each), data)
        dense = (each for each in tf.nest.flatten(specs) if each is not None)
        if not all(isinstance(each, tf.TensorSpec) and each.shape.is_fully_defined() for each in dense):
            return ""
        traced, given = plain.get_concrete_function(data), data if tf.executing_eagerly() else specs
        # Tracing anew repeats the step's side effects, but code may take another way for XLA, so only that can tell.
        return _failure_to_lower(lambda batch: traced(batch), given) and _failure_to_lower(plain.python_function, given)
    return None


@contextmanager
def _without_native_logs() -> Iterator[None]:
    """XLA logs its start and each failure to the descriptor itself, at a level that is fixed at import."""
    kept = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


def _failure_to_lower(step: Function, data: Any) -> str | None:
    """No machine code is made, and nothing runs. A failure in other words may be of this way of asking."""
    with nullcontext() if tf.executing_eagerly() else tf.init_scope(), _without_native_logs():
        try:
            tf.function(step, jit_compile=True, autograph=False).experimental_get_compiler_ir(data)(stage="hlo")
        except Exception as error:
            return str(error)
    return None
