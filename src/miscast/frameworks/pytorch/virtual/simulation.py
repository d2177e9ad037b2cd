"""Runs a call that needs more than the fast path as the virtual device would: its checks, autocast and kernels."""

from collections.abc import Container
from functools import partial
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.pytorch.core import modestack
from miscast.frameworks.pytorch.core.calls import Args, Function, Kwargs, tensors_in
from miscast.frameworks.pytorch.core.result_origins import autocast_is_on
from miscast.frameworks.pytorch.core.tags import dtype_of
from miscast.frameworks.pytorch.virtual import dispatch_checks
from miscast.frameworks.pytorch.virtual.device.devices import is_virtual
from miscast.frameworks.pytorch.virtual.device.generators import device_of_generator
from miscast.frameworks.pytorch.virtual.ops import autocast, composites, dtypes, kernels, wording

Outcome = tuple[Any, list[str | None]]
"""A call's result, and the device of each tensor in it."""

_CALLS_BACK = "triplet_margin_with_distance_loss"
# The others return an empty result before they look at it.
_TAKE_THE_GENERATOR_FIRST = frozenset({"_sample_dirichlet", "_standard_gamma", "binomial", "poisson"})


def unusual_dtypes(name: str) -> Container[torch.dtype]:
    """The dtypes for which the function does something else on the virtual device than on the CPU."""
    return dtypes.ALL if name in composites.ALWAYS or name == kernels.ATTENTION else dtypes.unusual(name)


def check_generator(name: str, args: Args, kwargs: Kwargs, device: str | None) -> None:
    generator = kwargs.get("generator")
    if device not in (None, "meta") and isinstance(generator, torch.Generator):
        wanted, got = wording.type_of(str(device)), wording.type_of(device_of_generator(generator))
        if wanted != got and (name in _TAKE_THE_GENERATOR_FIRST or not _draws_nothing(args, kwargs)):
            raise RuntimeError(f"Expected a '{wanted}' device type for generator but found '{got}'")


def _draws_nothing(args: Args, kwargs: Kwargs) -> bool:
    if tensors := tensors_in((*args, *(value for key, value in kwargs.items() if key != "out"))):
        return tensors[0].numel() == 0
    size = kwargs.get("size", args[-1] if args and isinstance(args[-1], list | tuple) else args)
    return 0 in size


def run(
    name: str, func: Function, args: Args, kwargs: Kwargs, operands: list[Tensor], found: list[str | None]
) -> Outcome:
    gpu = next(filter(is_virtual, found), None)
    if gpu is None or "meta" in found:
        device = None if None in found or gpu else found[0]
        check_generator(name, args, kwargs, device)
        return _on((device,), func(*args, **kwargs))
    is_mixed = any(device not in (gpu, None) for device in found)
    check_generator(name, args, kwargs, found[0] if is_mixed else gpu)
    if name == _CALLS_BACK and kwargs.get("distance_function") is not None:
        kwargs = {**kwargs, "distance_function": partial(_watched, kwargs["distance_function"])}
    if name == kernels.ATTENTION:
        func = partial(kernels.attend, func)
    try:
        if autocast_is_on():
            with autocast.applied():
                return _run_on_gpu(name, func, args, kwargs, operands, found, gpu, is_mixed)
        return _run_on_gpu(name, func, args, kwargs, operands, found, gpu, is_mixed)
    except RuntimeError as error:
        kernels.refuse_if_missing(error, name)
        raise


def _run_on_gpu(
    name: str,
    func: Function,
    args: Args,
    kwargs: Kwargs,
    operands: list[Tensor],
    found: list[str | None],
    gpu: str,
    is_mixed: bool,
) -> Outcome:
    rule = (composites.WHEN_MIXED if is_mixed else composites.ALWAYS).get(name)
    if rule is not None:
        return _on(rule(args, kwargs), dtypes.call(name, func, args, kwargs, operands))
    if is_mixed or dtypes.may_lack(name, dtype_of(operands[0])):
        return dispatch_checks.run(name, func, args, kwargs, operands, found)
    return _on((gpu,), dtypes.call(name, func, args, kwargs, operands))


def _on(places: composites.Places, result: Any) -> Outcome:
    count = 1 if type(result) is Tensor else len(tensors_in((result,)))
    return result, [*places, *places[-1:] * count][:count]


def _watched(callback: Function, *args: Any) -> Any:
    with modestack.resumed():
        return callback(*args)
