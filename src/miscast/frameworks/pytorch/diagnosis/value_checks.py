"""Operations that succeed while they spoil the numbers. Each check reads the values, and warns only on what it saw."""

import operator
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.common import guard, sampling
from miscast.frameworks.common.lineage import Link
from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.core.calls import Args, Kwargs
from miscast.frameworks.pytorch.diagnosis import suspicions
from miscast.frameworks.pytorch.dry.limits import can_be_read
from miscast.model import dtypes
from miscast.model.origins import How
from miscast.source.sites import Site

SMALL_INTEGERS = frozenset({torch.uint8, torch.int8, torch.int16})
KEPT_SHARE_OF_DISTINCT_VALUES = 0.9

_INTEGERS = SMALL_INTEGERS | {torch.int32, torch.int64}
_EXACT_UP_TO = {getattr(torch, name): dtypes.exact_integer_limit(name) for name in (*dtypes.HALF, "float32")}
_OPERATORS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "pow": operator.pow}


def is_readable(tensor: Tensor) -> bool:
    is_dense = type(tensor) is Tensor and tensor.layout is torch.strided and not (tensor.is_meta or tensor.is_nested)
    return is_dense and tensor.numel() > 0 and not tags.is_transformed(tensor) and can_be_read(tensor)


def _due_call() -> Site | None:
    site = suspicions.users_call()
    return site if site is not None and not torch.jit.is_tracing() and sampling.is_due(site) else None  # type: ignore[attr-defined, no-untyped-call]


def before_arithmetic(operation: str, args: Args, kwargs: Kwargs) -> None:
    left, right = args[0], 2 if operation == "square" else args[1] if len(args) > 1 else None
    is_small = type(right) is int or (isinstance(right, Tensor) and right.dtype in (left.dtype, torch.bool))
    if kwargs or not is_small or (site := _due_call()) is None:
        return
    with guard.investigating(), tags.unseen():
        if not all(is_readable(each) for each in (left, right) if isinstance(each, Tensor)):
            return
        name = next((name for name in _OPERATORS if name in operation), "pow")
        sides = [each.cpu().double() if isinstance(each, Tensor) else each for each in (left, right)]
        try:
            exact = _OPERATORS[name](*(reversed(sides) if operation.startswith("__r") else sides))
        except RuntimeError:  # shapes that do not fit: the call itself is about to say so
            return
        if not can_be_read(exact):
            return
        limits = torch.iinfo(left.dtype)
        outside = exact[exact.isfinite() & ((exact < limits.min) | (exact > limits.max))]
        if len(outside):
            from miscast.model.facts import Wrapped

            operands = {"input": left, **({"other": right} if isinstance(right, Tensor) else {})}
            suspicions.report(Wrapped(int(outside[0].item())), site, operation, operands, args, kwargs)


def after_write(operation: str, args: Args, kwargs: Kwargs, result: Any) -> None:
    """Fractions that were stored into an integer tensor."""
    if len(args) < 2 or "dtype" in kwargs or not isinstance(args[0], Tensor) or args[0].dtype not in _INTEGERS:
        return
    destination, value = args[0], args[1 if operation == "copy_" else -1]
    if type(value) is int or (isinstance(value, Tensor) and not value.is_floating_point()):
        return
    if (site := _due_call()) is None:
        return
    with guard.investigating(), tags.unseen():
        if isinstance(value, Tensor) and not is_readable(value):
            return
        try:
            numbers = torch.as_tensor(value).detach().cpu().double().flatten()
        except (TypeError, ValueError, RuntimeError):
            return
        fractions = numbers[(numbers - numbers.round()).abs() > 1e-4]
        is_pixels = destination.dtype is torch.uint8 and len(numbers) and numbers.max() > 1
        if len(fractions) and not is_pixels:
            from miscast.model.facts import Truncated

            operands = {"input": destination, **({"value": value} if isinstance(value, Tensor) else {})}
            suspicions.report(Truncated(fractions[0].item()), site, operation, operands, args, kwargs)


def after_range(operation: str, args: Args, kwargs: Kwargs, result: Any) -> None:
    if result.dtype not in _EXACT_UP_TO or not all(type(bound) is int for bound in args):
        return
    if max(map(abs, args)) > _EXACT_UP_TO[result.dtype] and (site := _due_call()) is not None:
        with guard.investigating(), tags.unseen():
            if is_readable(result) and (kept := len(torch.unique(result.float()))) < len(result):
                from miscast.model.facts import Merged

                suspicions.report(Merged(len(result), kept), site, operation, {"result": result}, args, kwargs)


def after_cast(operation: str, site: Site, args: Args, kwargs: Kwargs, result: Tensor) -> None:
    source = args[0]
    into_float = source.dtype in (torch.int32, torch.int64) and result.dtype in _EXACT_UP_TO
    back_to_integer = source.dtype in _EXACT_UP_TO and result.dtype in (torch.int32, torch.int64)
    if not (into_float or back_to_integer) or torch.jit.is_tracing() or not sampling.is_due(site):  # type: ignore[attr-defined, no-untyped-call]
        return
    with guard.investigating(), tags.unseen():
        limit = _EXACT_UP_TO[result.dtype if into_float else source.dtype]
        if not is_readable(source) or not (largest := source.detach().abs().max().item()) > limit:
            return
        if back_to_integer:
            if _held_integers(tags.link_of(source)) and bool((source == source.trunc()).all()):
                from miscast.model.facts import RoundedEarlier

                suspicions.report(RoundedEarlier(largest), site, operation, {"input": source}, args, kwargs)
            return
        before, after = len(torch.unique(source)), len(torch.unique(result.float()))
        if after < KEPT_SHARE_OF_DISTINCT_VALUES * before:
            from miscast.model.facts import Merged

            operands = {"result": result, "input": source}
            suspicions.report(Merged(before, after), site, operation, operands, args, kwargs)


def _held_integers(chain: Link | None) -> bool:
    """Whether a float tensor was given its numbers, and did not draw or learn them."""
    while chain is not None and chain.how is not How.LAYER:
        is_filled_buffer = chain.how is How.MADE and chain.operation in ("zeros", "empty")
        if chain.dtype in _INTEGERS or chain.how is How.CONVERTED or is_filled_buffer:
            return True
        chain = chain.parent
    return False
