"""Where the CPU would choose another kernel than CUDA, and the choice changes what is kept in memory."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import dispatch, tags
from miscast.frameworks.pytorch.core.calls import Args, Function, Handler, Kwargs, map_tensors, tensors_in
from miscast.frameworks.pytorch.virtual.memory import attention, recurrent
from miscast.frameworks.pytorch.virtual.memory.counting import gpu_of
from miscast.frameworks.pytorch.virtual.ops import dtypes

Borrow = Callable[[list[Tensor]], None]
"""Takes as much memory again as the tensors have, for a moment."""

aten: Any = torch.ops.aten
_HALVES = (torch.float16, torch.bfloat16)
_SLOW_IN_HALF = frozenset({aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default}) | {
    aten.convolution.default,
    aten.convolution_backward.default,
}
_SOFTMAXES = frozenset(
    getattr(aten, name + ending).default for name in ("_softmax", "_log_softmax") for ending in ("", "_backward_data")
)
# With `foreach`, these would change a number's last digit. Each then makes one temporary for every parameter.
_ROUND_DIFFERENTLY = ("torch.optim.asgd", "torch.optim.nadam", "torch.optim.radam")


def install(patches: Patches, layer: dispatch.Layer, capability: tuple[int, int], borrow: Borrow | None) -> None:
    """`borrow` is None in a dry run, whose numbers do not matter."""
    layer.compute = partial(_with_half_to_float, _compute if borrow else layer.compute)
    library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    patches.on_undo(library._destroy)
    for name, kernel in attention.CPU_KERNELS.items():
        library.impl(name, kernel, "CPU")
    choices: dict[Any, Function] = {
        attention.OPERATOR: partial(attention.as_on_cuda, capability),
        aten.dropout.default: _dropout,
        aten.softmax.int: partial(_softmax, aten._softmax),
        aten.log_softmax.int: partial(_softmax, aten._log_softmax),
    }
    if borrow is None:
        choices |= {operator: partial(recurrent.as_on_cudnn, operator) for operator in recurrent.OPERATORS}
    for operator, choose in choices.items():
        layer.decompositions[operator] = decompose = partial(_decompose, operator, choose)
        library.impl(operator, decompose, "AutogradCPU")  # above autograd, which then saves what it would on CUDA
    for name, module in list(sys.modules.items()):
        if name.startswith("torch.optim.") and hasattr(module, "_default_to_fused_or_foreach"):
            instead = borrow if name in _ROUND_DIFFERENTLY else None
            patches.wrap(module, "_default_to_fused_or_foreach", partial(_default_to_foreach, instead))


def _compute(operator: Any, args: Args, kwargs: Kwargs) -> Any:
    """With real values: the numbers of a run that does not count, from the operators of one that does."""
    if operator in _SLOW_IN_HALF:
        operands = tensors_in(args)
        dtype = operands[0].dtype
        if dtype in _HALVES and all(each.dtype is dtype for each in operands) and any(map(gpu_of, operands)):
            return map_tensors(lambda each: each.to(dtype), operator(*dtypes.widened(args, dtype), **kwargs))
    elif operator is aten.native_dropout.default and args[2] and 0 < args[1] < 1 and gpu_of(args[0]):
        noise = torch.empty_like(args[0]).bernoulli_(1 - args[1])
        return args[0] * noise.div(1 - args[1]), noise.bool()
    elif operator is aten.native_dropout_backward.default and args[2] and gpu_of(args[1]):
        return args[0] * args[1].to(args[0].dtype).div_(1 / args[2])
    return operator(*args, **kwargs)


def _decompose(operator: Any, choose: Function, /, *args: Any, **kwargs: Any) -> Any:
    with tags.unseen():
        operands = tensors_in(args)
        is_plain = all(type(each) in tags.PLAIN_TYPES and dispatch.is_dense(each) for each in operands)
        is_ours = is_plain and not any(map(tags.is_transformed, operands)) and _are_on_one_gpu(operands)
        if is_ours and (result := choose(*args, **kwargs)) is not NotImplemented:
            return result
        return dispatch.decomposed(operator, *args, **kwargs)


def _are_on_one_gpu(operands: list[Tensor]) -> bool:
    """A mix of devices is refused on the CPU's path. The sizes of a packed batch belong on the CPU."""
    gpu = gpu_of(operands[0])
    return gpu is not None and all(tags.device_of(each) in (gpu, None) or each.dtype is torch.long for each in operands)


def _softmax(kernel: Any, input: Tensor, dim: int, dtype: torch.dtype | None = None) -> Any:
    """From float16 to float32, CUDA needs no copy of the input."""
    return kernel(input, dim, True) if (input.dtype, dtype) == (torch.float16, torch.float32) else NotImplemented


def _with_half_to_float(compute: Handler, operator: Any, args: Args, kwargs: Kwargs) -> Any:
    """The CPU's softmax takes one dtype, so the copy is made here, where it is not counted."""
    if operator not in _SOFTMAXES:
        return compute(operator, args, kwargs)
    if args[-1] is True:
        wide = compute(aten._to_copy.default, args[:1], {"dtype": torch.float32})
        return compute(operator, (wide, args[1], False), kwargs)
    if args[-1] is torch.float16 and args[0].dtype is torch.float32:
        wide = compute(operator, (*args[:-1], torch.float32), kwargs)
        return compute(aten._to_copy.default, (wide,), {"dtype": torch.float16})
    return compute(operator, args, kwargs)


def _dropout(input: Tensor, p: float, train: bool) -> Any:
    """CUDA keeps a mask of booleans, and the CPU one of the input's dtype."""
    is_fused = train and 0 < p < 1 and input.numel() and input.is_floating_point()
    return aten.native_dropout(input, p, train)[0] if is_fused else NotImplemented


def _default_to_foreach(
    borrow: Borrow | None, default: Function, params: list[Tensor], differentiable: bool, use_fused: bool = False
) -> tuple[bool, bool]:
    """A stock optimizer runs out of the function mode's sight, where its parameters seem to be on the CPU."""
    fused, foreach = default(params, differentiable, use_fused)
    if fused or foreach or differentiable or torch.compiler.is_dynamo_compiling():
        return fused, foreach
    foreach = all(type(each) in tags.PLAIN_TYPES and gpu_of(each) for each in params if each is not None)
    if foreach and borrow:
        borrow(params)
    return False, foreach and not borrow
