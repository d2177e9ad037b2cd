"""A launch, and the driver that programs ask about their GPU. They use Triton's internals."""

import inspect
import re
import threading
import warnings
from functools import cache, partial
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import torch
from torch import Tensor

from miscast.frameworks.common import active, line_tracing
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import dispatch, tags
from miscast.frameworks.pytorch.core.calls import Function, nothing, tensors_in
from miscast.frameworks.pytorch.core.causes import with_cause
from miscast.frameworks.pytorch.core.observer import Observer
from miscast.frameworks.pytorch.dry import foreign_kernels
from miscast.frameworks.pytorch.virtual import gaps
from miscast.frameworks.pytorch.virtual.device import capture
from miscast.frameworks.pytorch.virtual.libraries.triton_kernels import bfloat16, libdevice, target
from miscast.model.facts import OperationFailed

# The compiler makes these checks by the same code. Any other error may be the interpreter's own.
_ALSO_WHEN_COMPILED = re.compile(
    r"must be a power of 2|Expected dtype \[|Both operands must be same dtype|Input shapes should have"
    r"|not supported in this architecture"
)
_one_at_a_time = threading.RLock()  # the interpreter patches the language while it runs


def install(patches: Patches, observer: Observer, triton: ModuleType) -> None:
    runtime = triton.runtime
    patches.wrap(runtime.JITFunction, "run", partial(_run, observer))
    patches.set_all(runtime.Autotuner, _bench=_ties, check_disk_cache=_tune_anew)
    patches.set(runtime.driver, "_active", _driver(triton))
    patches.set(runtime.driver, "_default", runtime.driver._active)
    for name in ("triton.language.extra.libdevice", "triton.language.extra.cuda.libdevice"):
        patches.when_imported(name, partial(libdevice.install, patches))


def _run(observer: Observer, _: Function, kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    if warmup:
        return _Compiled("`warmup`")
    named = {name: value for name, value in kwargs.items() if name in kernel.arg_names}
    arguments = inspect.signature(kernel.fn).bind(*args, **named)
    arguments.apply_defaults()
    options = target.options_of({name: value for name, value in kwargs.items() if name not in named})
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    grid = tuple(map(int, grid(dict(arguments.arguments)) if callable(grid) else grid))

    def launch(**arguments: Any) -> None:
        for position, value in enumerate(arguments.values()):
            if isinstance(value, Tensor) and _is_out_of_reach(value):
                place = f"(at {position}) " if _names_the_position() else ""
                raise ValueError(f"Pointer argument {place}cannot be accessed from Triton (cpu tensor?)")

    launch.__name__, interpret = kernel.fn.__name__, partial(_interpret, kernel.fn, grid, options)
    with tags.unseen():
        observer.watched(launch, **arguments.arguments)  # after a repair too, the kernel writes to the program's own
    if capture.here.capture is None:
        interpret(**arguments.arguments)
    else:
        capture.here.capture.launch(interpret, (), arguments.arguments)
    return _Compiled("a launch")


def _names_the_position() -> bool:
    import triton

    return tuple(map(int, triton.__version__.split(".")[:2])) < (3, 7)


def _is_out_of_reach(tensor: Tensor) -> bool:
    return tags.device_of(tensor) == "cpu" and tensor.numel() > 0 and not tags.is_pinned(tensor)


def _interpret(function: Function, grid: tuple[int, ...], options: Any, /, **arguments: Any) -> None:
    from triton.runtime import JITFunction, interpreter

    if active.host.settings.dry and foreign_kernels.skip(tensors_in(arguments.values())):
        active.host.unchecked_at("a dry run does not run Triton kernels on large or made-up tensors", None)
        return
    patches, hook = Patches(), line_tracing.pause()
    with _one_at_a_time, tags.unseen(), dispatch.past_the_layer(), warnings.catch_warnings(action="ignore"):
        # The language's own functions, and the program's helpers, were defined for the compiler.
        patches.set(JITFunction, "__call__", lambda helper, *args, **named: _interpreted(helper.fn)(*args, **named))
        patches.set(JITFunction, "__get__", _as_a_method)
        patches.set_all(interpreter.GridExecutor, _init_args_hst=lambda _, *given: given, _restore_args_dev=nothing)
        patches.wrap(interpreter, "_implicit_cvt", partial(_as_an_argument, interpreter))
        bfloat16.install(patches, interpreter)
        target.install(patches, interpreter.interpreter_builder, options)
        try:
            _interpreted(function).run(grid=grid, warmup=False, **arguments)
        except interpreter.InterpreterError as error:
            _fail(function, error)
        finally:
            patches.undo()
            line_tracing.resume(hook)


@cache
def _interpreted(function: Function) -> Any:
    from triton.runtime.interpreter import InterpretedFunction

    return InterpretedFunction(function)


def _as_an_argument(interpreter: Any, convert: Function, value: Any) -> Any:
    """The compiler makes a scalar tensor of these too."""
    if isinstance(value, bool | float):
        return interpreter.interpreter_semantic.to_tensor(value)
    return convert(value)


def _as_a_method(helper: Function, tensor: Any, kind: type | None = None) -> Function:
    return helper if tensor is None else partial(helper, tensor)


def _fail(function: Function, error: BaseException) -> NoReturn:
    while error.__cause__ is not None:
        error = error.__cause__
    if _ALSO_WHEN_COMPILED.search(str(error)):
        is_size = "power of 2" in str(error)
        cause = OperationFailed(
            f"the Triton kernel `{function.__name__}` does not compile",
            "the size of a block must be a power of 2" if is_size else None,
            advice="round it up with `triton.next_power_of_2`, and mask the rest" if is_size else None,
        )
        raise with_cause(error, cause) from None
    gaps.refuse(f"the Triton kernel `{function.__name__}`", f": Triton's interpreter raised {type(error).__name__}")


class _Compiled:
    """What a launch or `warmup` returns."""

    def __init__(self, source: str) -> None:
        self._what = f"using the compiled Triton kernel that {source} returns"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        gaps.refuse(self._what)

    def __getitem__(self, grid: Any) -> Any:
        gaps.refuse(self._what)


def _ties(tuner: Any, /, *args: Any, **kwargs: Any) -> list[float]:
    """The interpreter's times say nothing, so the first configuration wins."""
    return [1.0, 1.0, 1.0]


def _tune_anew(tuner: Any, key: Any, configs: Any, tune: Function) -> bool:
    tune()
    return False


def _driver(triton: ModuleType) -> SimpleNamespace:
    return SimpleNamespace(
        get_current_target=target.current,
        get_current_device=lambda: torch.cuda.current_device(),
        set_current_device=lambda index: torch.cuda.set_device(index),
        get_current_stream=lambda index=None: torch.cuda.current_stream(index).cuda_stream,
        get_device_capability=lambda index=None: torch.cuda.get_device_capability(index),
        get_active_torch_device=lambda: torch.device("cuda", torch.cuda.current_device()),
        get_device_interface=lambda: torch.cuda,
        get_benchmarker=lambda: triton.testing.do_bench,
        get_empty_cache_for_benchmark=nothing,
        clear_cache=nothing,
        is_active=lambda: True,
        utils=SimpleNamespace(get_device_properties=_properties, set_printf_fifo_size=nothing),
    )


def _properties(index: int) -> dict[str, int]:
    card: Any = torch.cuda.get_device_properties(index)
    return {
        "max_shared_mem": card.shared_memory_per_block_optin,
        "max_num_regs": card.regs_per_multiprocessor,
        "multiprocessor_count": card.multi_processor_count,
        "warpSize": card.warp_size,
        "sm_clock_rate": card.clock_rate,
        "mem_clock_rate": card.memory_clock_rate,
        "mem_bus_width": card.memory_bus_width,
    }
