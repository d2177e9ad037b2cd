"""TorchScript, `torch.compile`, `torch.export`, custom operators and fast paths, which run past a function mode."""

import re
from functools import partial
from inspect import isfunction
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor
from torch.utils._pytree import tree_leaves

from miscast.frameworks.common import active
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import modestack
from miscast.frameworks.pytorch.core.backend import Backend
from miscast.frameworks.pytorch.core.calls import Args, Function, Kwargs, map_tensors, tensors_in
from miscast.frameworks.pytorch.core.observer import Observer
from miscast.frameworks.pytorch.core.tags import device_of, link_of, record, set_link, unseen
from miscast.frameworks.pytorch.intercept import dynamo, operators
from miscast.frameworks.pytorch.virtual import dispatch_checks, gaps
from miscast.frameworks.pytorch.virtual.device.devices import is_gpu
from miscast.frameworks.pytorch.virtual.ops import wording
from miscast.model.origins import How

_NAMES_A_GPU = re.compile(r'(aten|prim)::cuda|Device\?? = prim::Constant\[value="(cuda|mps)')
_MOVES_TO_CPU = re.compile(r"(aten|prim)::cpu")
_MOVES = re.compile(r"aten::(to|type_as)\(")
_MAKES_A_TENSOR = re.compile(rf"aten::({'|'.join(dispatch_checks.FACTORIES)})\(")
_ASKS_FOR_A_DEVICE = re.compile(r"prim::(is_cuda|is_cpu|is_mps|type)\(")
_TENSOR_SLOTS: tuple[Any, ...] = (torch._C.ParameterDict, torch._C.BufferDict)
_MAX_GRAPHS = 256


def install(patches: Patches, backend: Backend, observer: Observer) -> None:
    runs_eagerly = backend.virtual or active.host.settings.keep_going  # neither can reach inside a graph
    stances: list[Any] = []

    def compile_nothing(compile: Function, *args: Any, **kwargs: Any) -> Any:
        """The program still gets its wrapper, whose name is in the keys of a state dict."""
        is_first, backend.has_skipped_compiling = not backend.has_skipped_compiling, True
        if is_first and not backend.virtual:
            active.host.notice("`torch.compile` runs eagerly in this trial, so that faults inside it can be repaired")
        turn_eager()
        return compile(*args, **kwargs)

    def turn_eager() -> None:
        if not stances:
            stances.append(dynamo.set_stance("force_eager"))

    def stay_eager(set_stance: Function, stance: str = "default", **options: Any) -> Any:
        """Any other stance of the program's would turn the compiler back on."""
        turn_eager()
        return set_stance(stance, **options) if stance == "force_eager" else dynamo.set_stance("force_eager")

    def install_in_dynamo(module: Any) -> None:
        """Dynamo's own entry points would trace our mode along with the program."""
        if runs_eagerly:
            patches.wrap(module, "optimize", compile_nothing)
            if backend.virtual:
                patches.wrap(module.eval_frame._TorchDynamoContext, "__call__", partial(_check_compiled, {}))
        else:
            dynamo.install(patches, observer, module)
        for name in ("explain", "export"):
            patches.wrap(module, name, partial(_analyse, backend, f"torch._dynamo.{name}"))

    if runs_eagerly:
        patches.wrap(torch, "compile", compile_nothing)
        patches.wrap(torch.compiler, "set_stance", stay_eager)
        patches.on_undo(lambda: stances and stances[0].__exit__(None, None, None))
    patches.wrap(torch.export, "export", partial(_export, backend))
    patches.when_imported("torch._dynamo", install_in_dynamo)
    for name in ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic"):
        patches.wrap(torch.overrides, name, _has_torch_function)
        _register_script_builtin(getattr(torch.overrides, name), patches)
    call_script = partial(_call_script, backend, observer, {})
    for cls in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        patches.wrap(cls, "__call__", call_script)
    for name in ("_wrap_functional_tensor", "_unwrap_functional_tensor"):
        patches.wrap(torch._functorch.eager_transforms, name, _keep_link)
    patches.wrap(torch._library.custom_ops.CustomOpDef, "register_kernel", _register_kernel)
    # Checkpointing compares the devices of what it saved in the two passes, some of them from inside a handler.
    checks = torch.utils.checkpoint._allowed_determinism_checks_to_fns
    describe = checks["default"]
    checks["default"] = modestack.suspended()(describe)
    patches.on_undo(lambda: checks.update(default=describe))


def _check_compiled(traces: Any, compile: Function, context: Any, function: Any) -> Any:
    from miscast.frameworks.pytorch.intercept import eager_compile, graph_breaks

    compiled = compile(context, function)
    if not isfunction(compiled) or graph_breaks.is_pytorchs_own(function):
        return compiled
    return eager_compile.disclosed(context, graph_breaks.checked(traces, context, function, compiled))


def _analyse(backend: Backend, name: str, analyse: Function, /, *args: Any, **kwargs: Any) -> Any:
    """These take a function and then its inputs, in one call or in two."""
    if not modestack.is_on():  # `torch.export` may call them itself
        return analyse(*args, **kwargs)
    with modestack.suspended(), dynamo.set_stance("default"):
        result = analyse(*args, **kwargs)
    if isfunction(result):
        return partial(_analyse, backend, name, result)
    if backend.virtual:
        gaps.pass_over(f"checking devices inside `{name}`")
    return result


def _keep_link(convert: Function, tensor: Tensor, *args: Any) -> Tensor:
    """The wrappers of `torch.func.functionalize` have storages of their own."""
    result: Tensor = convert(tensor, *args)
    if link_of(result) is None:
        set_link(result, link_of(tensor))
    return result


def _register_kernel(register: Function, operator: Any, device_types: Any, fn: Function | None = None) -> Any:
    """The Python body of a custom operator is called from inside a handler, and is the program's code."""

    def decorate(kernel: Function) -> Function:
        register(operator, device_types, modestack.watching_beneath_the_layer(kernel))
        return kernel

    return decorate if fn is None else decorate(fn)


def _export(backend: Backend, export: Function, *args: Any, **kwargs: Any) -> Any:
    """Export traces with tensors of its own, which are on the real device. What it makes there belongs on the GPU."""
    with modestack.suspended(), dynamo.set_stance("default"):
        program = export(*args, **kwargs)
    held = tensors_in((*args[1:], *kwargs.values(), *program.state_dict.values()))
    gpu = next(filter(is_gpu, map(device_of, held)), None)
    if backend.virtual and gpu is not None:
        gaps.pass_over("checking devices inside `torch.export`")
        for node in program.graph.nodes:
            if node.kwargs.get("device") == torch.device("cpu"):
                is_assertion = "_assert_" in str(node.target)
                node.update_kwarg("device", None if is_assertion else torch.device(gpu))
        program.graph_module.recompile()
    return program


def _has_torch_function(has: Function, *args: Any) -> bool:
    """Our mode alone is no reason to leave a fast path, and a library's Python function is best watched from inside."""
    if not modestack.is_alone():
        return bool(has(*args))
    with modestack.suspended():
        return bool(has(*args))


def _register_script_builtin(function: Function, patches: Patches) -> None:
    """TorchScript knows its built-in functions by identity."""
    from torch.jit import _builtins

    if _builtins._builtin_table is None:  # it is built on first use, from this list
        entry = (function, "aten::has_torch_function")
        _builtins._builtin_ops.append(entry)
        patches.on_undo(lambda: _builtins._builtin_ops.remove(entry))
    else:
        _builtins._builtin_table[id(function)] = "aten::has_torch_function"
    patches.on_undo(lambda: (_builtins._builtin_table or {}).pop(id(function), None))


def _call_script(
    backend: Backend,
    observer: Observer,
    graphs: dict[object, str],
    call: Function,
    script: Any,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if backend.layer.is_on:
        call = partial(backend.layer.run_script, call)
    if not modestack.is_on():
        return call(script, *args, **kwargs)

    def run(*args: Any, **kwargs: Any) -> Any:
        with modestack.suspended():
            return _run_script(backend, _graph_of(graphs, script), call, script, args, kwargs)

    run.__name__ = script.name
    return observer.watched(run, *args, **kwargs)


def _run_script(backend: Backend, graph: str, call: Function, script: Any, args: Args, kwargs: Kwargs) -> Any:
    """Compiled code is judged as one operation on its arguments and on its module's tensors."""
    if backend.virtual:
        if _NAMES_A_GPU.search(graph):
            return _run_naming_a_gpu(backend, call, script, args, kwargs)
        given_device = any(isinstance(value, torch.device) for value in (*args, *kwargs.values()))
        if given_device or _MOVES_TO_CPU.search(graph):
            return _run_unchecked(backend, call, script, args, kwargs)
    inputs = tensors_in(tree_leaves((args, kwargs)))
    operands = inputs + _tensors_of(script)
    if not operands:
        return call(script, *args, **kwargs)
    if len({device_of(operand) for operand in operands} - {None}) > 1 and _MOVES.search(graph):
        return _run_unchecked(backend, call, script, args, kwargs)

    def result_and_its_tensors(*_: Tensor) -> tuple[Any, list[Any]]:
        result = call(script, *args, **kwargs)
        return result, tree_leaves(result)

    if backend.virtual and _ASKS_FOR_A_DEVICE.search(graph):
        gaps.pass_over("asking for a tensor's type of device inside TorchScript")
    is_judged = _MAKES_A_TENSOR.search(graph) and not _MOVES.search(graph)  # a move to the real CPU leaves no trace
    name = dispatch_checks.SCRIPT_WITH_FACTORIES if is_judged else "script"
    try:
        return operators.operate_slowly(backend, name, result_and_its_tensors, tuple(operands), {})[0]
    except RuntimeError as error:
        if not str(error).startswith(wording.SAME_DEVICE):
            raise
        raise RuntimeError(wording.in_script(error)) from None


def _run_naming_a_gpu(backend: Backend, call: Function, script: Any, args: Args, kwargs: Kwargs) -> Any:
    """It may be in a branch that is not taken."""
    try:
        return _run_unchecked(backend, call, script, args, kwargs)
    except RuntimeError as error:
        if not re.search("CUDA|MPS|NVIDIA|cuda devices|mps devices", str(error)):
            raise
        gaps.refuse("TorchScript code that names a GPU")


def _run_unchecked(backend: Backend, call: Function, script: Any, args: Args, kwargs: Kwargs) -> Any:
    def real(value: Any) -> Any:
        return torch.device("cpu") if isinstance(value, torch.device) and value.type == backend.virtual else value

    if backend.virtual:
        gaps.pass_over("a move between devices inside TorchScript")
    result = call(script, *map(real, args), **{key: real(value) for key, value in kwargs.items()})
    return map_tensors(_of_unknown_device, result) if backend.virtual else result


def _of_unknown_device(tensor: Tensor) -> Tensor:
    """On the CPU a move returns its operand, which keeps the device that it had."""
    if (chain := link_of(tensor)) is not None:
        with unseen():
            tensor = tensor.clone()
        record(tensor, How.MOVED, "script", None, chain)
    return tensor


def _graph_of(graphs: dict[object, str], script: Any) -> str:
    key = (script.owner._type().qualified_name(), script.name) if isinstance(script, torch._C.ScriptMethod) else script
    if key not in graphs:
        if len(graphs) >= _MAX_GRAPHS:
            graphs.clear()
        try:
            graphs[key] = str(script.inlined_graph)
        except RuntimeError:  # a frozen module may hold constants that cannot be printed
            graphs[key] = ""
    return graphs[key]


def _tensors_of(script: Any) -> list[Tensor]:
    found: list[Tensor] = []
    modules = [script.owner] if isinstance(script, torch._C.ScriptMethod) else []
    while modules:
        module = modules.pop()
        for slots in _TENSOR_SLOTS:
            found += tensors_in(value for _, value in slots(module).items())
        modules += [child for _, child in torch._C.ModuleDict(module).items()]
    return found
