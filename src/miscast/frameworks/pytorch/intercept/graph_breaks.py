"""`torch.compile(fullgraph=True)` on the virtual GPU: Dynamo traces the call aside, and then it runs eagerly.

So a graph break fails as it would, and any other fault keeps its names and origins. Only a break is an error: without
`fullgraph` a program survives one, so nothing is traced. All use of Dynamo's private API for this is here.
"""

import logging
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial, wraps
from inspect import unwrap
from itertools import islice
from traceback import FrameSummary
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.common import line_tracing
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import modestack, tags
from miscast.frameworks.pytorch.core.calls import Args, Function, Kwargs, tensors_in
from miscast.frameworks.pytorch.core.causes import with_cause
from miscast.frameworks.pytorch.intercept import dynamo
from miscast.frameworks.pytorch.virtual import gaps
from miscast.frameworks.pytorch.virtual.device.devices import device_named, is_gpu
from miscast.model.facts import OperationFailed
from miscast.source.ownership import IS_USER_FILE, is_miscast_file
from miscast.source.positions import line_of

Traces = dict[object, set[object]]
"""By a function's code or a module's class, the kinds of call that were traced."""

_MAX_TRACES = 4  # of one compiled function, each for another kind of call
_UNTRACED = "looking for graph breaks in this call"
# The function failed, as it will again when it runs, or else Dynamo met a part of the virtual GPU.
_NO_BREAK = re.compile(
    r"Observed exception|fake tensor call|FX node with fake tensors|miscast[./]|Stream|Event|Generator|Tensor\.type\b"
)


def checked(traces: Traces, context: Any, function: Any, compiled: Any) -> Any:
    """`compiled`, which runs `function` eagerly, with the trace before it."""
    if not getattr(context, "fullgraph", False):
        return compiled
    owner, inner = _owner_of(function), unwrap(function)
    is_module = isinstance(owner, torch.nn.Module)
    traced = traces.setdefault(type(owner) if is_module else getattr(inner, "__code__", type(inner)), set())

    @wraps(compiled)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not modestack.is_on() or (kind := _kind_of(function, args, kwargs)) in traced or dynamo.is_disabled():
            return compiled(*args, **kwargs)
        is_whole = len(traced) < _MAX_TRACES and _trace(context, function, args, kwargs)
        result = compiled(*args, **kwargs)
        traced.add(kind)
        if not is_whole:
            gaps.pass_over(_UNTRACED)
        return result

    return dynamo.as_compiled(call)


def is_pytorchs_own(function: Any) -> bool:
    """As `torch.cond` compiles itself."""
    is_module = isinstance(_owner_of(function), torch.nn.Module)
    return not is_module and str(getattr(unwrap(function), "__module__", "")).startswith("torch.")


def _kind_of(function: Any, args: Args, kwargs: Kwargs) -> object:
    """What most often chooses a function's branches."""
    leaves = (_owner_of(function), *args, *kwargs.values())
    kinds = (each if isinstance(each, bool) else (type(each), getattr(each, "training", None)) for each in leaves)
    return torch.is_grad_enabled(), *kwargs, *kinds


def _trace(context: Any, function: Any, args: Args, kwargs: Kwargs) -> bool:
    """Raises at a graph break. False if the trace could not tell."""
    try:
        with _aside(context, _gpu_of(function, args, kwargs)):
            torch._dynamo.convert_frame.fullgraph_capture(_call, (function, args, kwargs))
    except (torch._dynamo.exc.Unsupported, torch._dynamo.exc.UserError) as error:
        stack = [frame for frame in getattr(error, "real_stack", None) or () if frame.filename != __file__]
        reason, _, _ = str(error).partition("\nfrom user code:")
        if not stack or _NO_BREAK.search(reason) or any(is_miscast_file(frame.filename) for frame in stack):
            return False
        error.args = (re.sub(rf' *File "{re.escape(__file__)}".*\n.*\n(?: *[~^]+\n)?', "", str(error)),)
        raise with_cause(error, _cause(error, stack)) from None
    except Exception:
        return False
    return True


def _cause(error: Exception, stack: list[FrameSummary]) -> OperationFailed:
    kind = re.match(r"(.+)\n  Explanation:", str(error))  # one of Dynamo's fixed titles
    return OperationFailed(
        "the graph breaks here, which `fullgraph=True` forbids",
        kind and re.sub(r"^[A-Z](?=[a-z]+\b)", lambda first: first[0].lower(), kind[1]),
        advice="rewrite this so that it can be traced, move it out of the compiled code, or drop `fullgraph=True`",
        inside=tuple(line_of(frame) for frame in reversed(stack) if IS_USER_FILE[frame.filename] and frame.lineno),
    )


def _call(function: Function, args: Args, kwargs: Kwargs) -> Any:
    return function(*args, **kwargs)


def _gpu_of(function: Any, args: Args, kwargs: Kwargs) -> str | None:
    owner = _owner_of(function)
    inner = [value for each in args if isinstance(each, Mapping) for value in each.values()]
    weights = islice(owner.parameters(), 1) if isinstance(owner, torch.nn.Module) else ()
    return next(filter(is_gpu, map(tags.device_of, tensors_in((*args, *kwargs.values(), *inner, *weights)))), None)


def _owner_of(function: Any) -> Any:
    """The module, if it is one that was compiled."""
    return getattr(function, "__self__", getattr(function, "__wrapped__", None))


@contextmanager
def _aside(context: Any, gpu: str | None) -> Iterator[None]:
    """Nothing is computed, and nothing is said.

    A build without CUDA aborts on fake tensors that claim a GPU. So they stay on the CPU, and it is Dynamo that is told
    that they are all on the call's GPU.
    """
    from torch.utils._python_dispatch import _disable_current_modes

    patches, hook, logged = Patches(), line_tracing.pause(), logging.root.manager.disable
    patches.wrap(torch._dynamo.utils, "run_node", _run_on_the_cpu)
    if gpu is not None:
        variable = torch._dynamo.variables.TensorVariable
        patches.set(variable, "specialize", staticmethod(partial(_describe, variable.specialize, device_named(gpu))))
    is_static = not getattr(context, "_dynamic", None)
    logging.disable(logging.CRITICAL)
    try:
        with (
            modestack.suspended(),
            _disable_current_modes(),
            warnings.catch_warnings(action="ignore"),
            torch._dynamo.utils.get_metrics_context(),
            torch._dynamo.config.patch(assume_static_by_default=is_static, automatic_dynamic_shapes=False),
        ):
            dynamo.register_originals()
            yield
    finally:
        logging.disable(logged)
        patches.undo()
        line_tracing.resume(hook)


def _describe(describe: Function, gpu: torch.device, tensor: Tensor) -> Any:
    facts = describe(tensor)
    return {**facts, "device": gpu} if facts["device"].type == "cpu" else facts


def _run_on_the_cpu(run: Function, tracer: Any, node: Any, args: Args, kwargs: Kwargs, module: Any) -> Any:
    if node.target == "cuda":
        return args[0].clone()
    if node.target == "to" and len(args) > 1 and _names_a_gpu(args[1]):
        args = (args[0], "cpu", *args[2:])
    if _names_a_gpu(kwargs.get("device")):
        kwargs = {**kwargs, "device": "cpu"}
    return run(tracer, node, args, kwargs, module)


def _names_a_gpu(value: Any) -> bool:
    return type(value) is int or (isinstance(value, str | torch.device) and is_gpu(str(value)))
