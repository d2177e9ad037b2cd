"""The layer beneath the function mode and autograd, which sees ATen operators. It is on only when it is needed."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from miscast.frameworks.common import line_tracing
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.calls import Args, Function, Handler, Kwargs, call_through, tensors_in
from miscast.frameworks.pytorch.core.modestack import watching_beneath_the_layer
from miscast.frameworks.pytorch.core.tags import unseen

Keys: Any = torch._C.DispatchKey
KeySet = torch._C.DispatchKeySet
Watcher = Callable[[Any, Args, Kwargs, Any], None]
"""Is given an operator, its arguments and its result."""

without_autocast = torch._C._DisableAutocast
"""For a kernel, inside which the program's autocast must not reach."""
past_the_layer = torch._C._DisableTorchDispatch
"""For memory of our own, which no stage is to count, skip or record."""

_push, _pop = torch._C._push_on_torch_dispatch_stack, torch._C._pop_torch_dispatch_stack
depth = torch._C._len_torch_dispatch_stack
running_node: Callable[[], Any] = torch._C._current_autograd_node
# `torch.jit.trace` records no convolution, but the second operator, which the kernel of the first calls.
_CONVOLUTION, _RECORDED_CONVOLUTION = torch.ops.aten.convolution.default, torch.ops.aten._convolution.default


class Stage(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """One use of the layer. Stages nest: an operator that the inner one calls goes on to the next."""

    _refusal: RuntimeError | None = None

    def operate(self, operator: Any, args: Args, kwargs: Kwargs) -> Any:
        """Stands in for each operator that is reached with plain tensors."""
        raise NotImplementedError

    def call(self, func: Function, args: Args, kwargs: Kwargs) -> Any:
        """Make one call with this stage on."""
        try:
            with self:
                return func(*args, **kwargs)
        except RuntimeError as error:
            if self._refusal is None or self._refusal is error:
                raise
            raise self._refusal from None  # TorchScript passes a Python error on without its message
        finally:
            self._refusal = None  # its traceback leads back here, and the cycle would keep the program's frames alive

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first call imports dynamo, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        if types and _have_own_dispatch(types):  # a subclass goes first, and its own operators come back here
            return NotImplemented
        try:
            if func is _CONVOLUTION and torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
                with self:
                    return _convolve_for_the_tracer(*args)
            return self.operate(func, args, kwargs or {})
        except RuntimeError as error:
            self._refusal = self._refusal or error
            raise


class _InScript(threading.local):
    errors: list[Exception] | None = None


class Layer(Stage):
    """The lowest stage, which stays on for a whole run, in every thread and in the backward pass.

    It takes composite operators apart, so `compute` and the watchers get only those that have a kernel. They run with
    the layer and the function mode off.
    """

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._in_script = _InScript()
        self.compute: Handler = call_through
        self.watchers: list[Watcher] = []
        self.decompositions: dict[Any, Function] = {}  # by composite operator, in place of its own
        self.is_on = False
        self.operators = 0  # that it has served

    def switch_on(self, patches: Patches) -> None:
        if self.is_on:
            return
        self.is_on = True
        bootstrap = vars(threading.Thread)["_bootstrap_inner"]  # the stack of modes is per thread
        patches.set(threading.Thread, "_bootstrap_inner", lambda thread: self._within(bootstrap, thread))
        self._enter()
        patches.on_undo(self._switch_off)

    def __torch_dispatch__(self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        if depth():  # only PyTorch's own modes lie beneath, as when it traces with fake tensors
            return func(*args, **kwargs or {})
        if types and _have_own_dispatch(types):  # a subclass goes first, and its own operators come back here
            return NotImplemented
        if func is _RECORDED_CONVOLUTION:  # which has no meta kernel, and adds only cuDNN's settings
            func, args = _CONVOLUTION, args[:9]
        elif func is _CONVOLUTION and torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            return self._within(_convolve_for_the_tracer, *args)
        hook = line_tracing.pause() if func.namespace == "aten" else None  # another operator may be the program's code
        try:
            with unseen():
                return self.operate(func, args, kwargs or {})
        finally:
            line_tracing.resume(hook)

    def operate(self, operator: Any, args: Args, kwargs: Kwargs) -> Any:
        if not self.is_on:  # in a thread that has outlived the run
            return operator(*args, **kwargs)
        try:
            return self._operate(operator, args, kwargs)
        except Exception as error:
            if args and isinstance(args[0], int | float) and "Expected a value of type 'Tensor'" in str(error):
                return self._operate(operator, _numbers_as_tensors(operator, args), kwargs)
            if self._in_script.errors is not None:
                self._in_script.errors.append(error)
            raise

    def run_script(self, script: Function, /, *args: Any, **kwargs: Any) -> Any:
        """TorchScript passes an error from the layer on without its class and message. This raises it as it was."""
        outer, self._in_script.errors = self._in_script.errors, []
        try:
            return script(*args, **kwargs)
        except RuntimeError:
            if not self._in_script.errors:
                raise
            raise self._in_script.errors[-1] from None
        finally:
            self._in_script.errors = outer

    def _operate(self, operator: Any, args: Args, kwargs: Kwargs) -> Any:
        if operator.namespace == "higher_order":  # such as `cond`, which takes no mode, though its branches do
            return operator(*(self._as_a_branch(each) if callable(each) else each for each in args), **kwargs)
        if _is_composite(operator) and all(map(is_dense, tensors_in((*args, *kwargs.values())))):
            return self._within(self.decompositions.get(operator) or partial(decomposed, operator), *args, **kwargs)
        self.operators += 1
        result = self.compute(operator, args, kwargs)
        for watch in self.watchers:
            watch(operator, args, kwargs, result)
        return result

    def look_inside(self, operator: Any, args: Args, kwargs: Kwargs) -> Any:
        """For `compute`: call the CPU's kernel with the layer on, so that the operators which it calls come back."""
        return self._within(operator.redispatch, KeySet(Keys.CPU), *args, **kwargs)

    def _as_a_branch(self, branch: Function) -> Function:
        return partial(self._within, watching_beneath_the_layer(branch))

    def _within(self, func: Function, /, *args: Any, **kwargs: Any) -> Any:
        _push(self)  # `with self` keeps state that all threads share
        try:
            return func(*args, **kwargs)
        finally:
            self._leave()

    def _enter(self) -> None:
        above = [_pop(None) for _ in range(depth())]
        for mode in (self, *reversed(above)):
            _push(mode)

    def _leave(self) -> None:
        """Take the layer off this thread's stack, and keep the program's own modes in order."""
        modes = [_pop(None) for _ in range(depth())]
        for mode in reversed(modes):
            if mode is not self:
                _push(mode)

    def _switch_off(self) -> None:
        self.is_on = False
        self.compute, self.watchers, self.decompositions = call_through, [], {}
        self._leave()


def decomposed(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a composite operator's own kernel, which calls other operators."""
    return operator._op_dk(Keys.CompositeImplicitAutograd, *args, **kwargs)


def _convolve_for_the_tracer(*args: Any) -> Any:
    """A mode's calls pass the tracer by, so it would take the result for a constant."""
    cudnn = torch.backends.cudnn
    with unseen(), _letting_through(torch._C._dispatch_key_parse("Tracer")):
        return _RECORDED_CONVOLUTION(*args, cudnn.benchmark, cudnn.deterministic, cudnn.enabled, True)


def _numbers_as_tensors(operator: Any, args: Args) -> Args:
    """A trace's constants are tensors that a mode gets as numbers, which few operators take."""
    is_tensor = [isinstance(each.type, torch.TensorType) for each in operator._schema.arguments]
    return tuple(
        torch.tensor(each, dtype=type(each)) if wanted and isinstance(each, int | float) else each  # type: ignore[arg-type]
        for each, wanted in zip(args, is_tensor, strict=False)
    )


@contextmanager
def recording_gradients() -> Iterator[None]:
    """For a kernel, which runs beneath autograd, to use autograd."""
    with _letting_through(Keys.AutogradFunctionality, Keys.ADInplaceOrView), torch.enable_grad():
        yield


def _letting_through(*keys: Any) -> Any:
    included, excluded = torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()
    for key in keys:
        excluded = excluded.remove(key)
    return torch._C._ForceDispatchKeyGuard(included, excluded)


def _have_own_dispatch(types: tuple[type[Tensor], ...]) -> bool:
    """`detach` names its operand's class, even one that leaves dispatch alone."""
    return any(cls.__torch_dispatch__ is not Tensor.__torch_dispatch__ for cls in types)


def is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def has_kernel(operator: Any, key: Any) -> bool:
    """The operator's own method counts Python's decompositions too."""
    name = operator.name()
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)


@cache
def _is_composite(operator: Any) -> bool:
    """Autograd takes these apart, so one arrives whole only where autograd is bypassed, as in inference mode."""
    return has_kernel(operator, Keys.CompositeImplicitAutograd) and not has_kernel(operator, Keys.CPU)
