"""Operations that succeed while they spoil the numbers. Each check reads the values, and warns only on what it saw."""

import operator
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.common import active, guard, sampling
from miscast.frameworks.common.lineage import Link
from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.core.calls import Args, Function, Handler, Kwargs
from miscast.frameworks.pytorch.diagnosis import suspicions
from miscast.frameworks.pytorch.dry.limits import can_be_read, is_readable
from miscast.model import dtypes
from miscast.model.origins import How
from miscast.source.sites import Site

SMALL_INTEGERS = frozenset({torch.uint8, torch.int8, torch.int16})
KEPT_SHARE_OF_DISTINCT_VALUES = 0.9
COARSE_BELOW = 100  # from here on, a dropped fraction is under 1% of the largest number

_INTEGERS = SMALL_INTEGERS | {torch.int32, torch.int64}
_EXACT_UP_TO = {getattr(torch, name): dtypes.exact_integer_limit(name) for name in (*dtypes.HALF, "float32")}
_OPERATORS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "pow": operator.pow}
_TOO_LARGE = "Large whole numbers became floats in a tensor that was too large to check for rounding."


def _due_call() -> Site | None:
    site = suspicions.users_call()
    return site if site is not None and not torch.jit.is_tracing() and sampling.is_due(site) else None  # type: ignore[attr-defined, no-untyped-call]


def calculate(operation: str, handler: Handler, func: Function, args: Args, kwargs: Kwargs) -> Any:
    follow = _before_arithmetic(operation, args, kwargs)
    result = handler(func, args, kwargs)
    if follow is not None and isinstance(result, Tensor):
        follow(result)
    return result


def _before_arithmetic(operation: str, args: Args, kwargs: Kwargs) -> Callable[[Tensor], None] | None:
    """If the call is about to wrap around, returns what has to be done with its result."""
    left, right = args[0], 2 if operation == "square" else args[1] if len(args) > 1 else None
    is_small = type(right) is int or (isinstance(right, Tensor) and right.dtype in (left.dtype, torch.bool))
    if kwargs or not is_small or (site := _due_call()) is None:
        return None
    with guard.investigating(), tags.unseen():
        operands = {"input": left, **({"other": right} if isinstance(right, Tensor) else {})}
        if not all(map(is_readable, operands.values())):
            return None
        name = next((name for name in _OPERATORS if name in operation), "pow")
        is_reflected = operation.startswith("__r")

        def compute(dtype: torch.dtype, *tensors: Tensor) -> Tensor:
            sides = [*(each.to("cpu", dtype) for each in tensors), right][:2]
            return _OPERATORS[name](*(reversed(sides) if is_reflected else sides))  # type: ignore[no-any-return]

        if (stray := _first_outside(left.dtype, partial(compute, torch.float64), *operands.values())) is None:
            return None
        from miscast.frameworks.pytorch.diagnosis import damage
        from miscast.model.facts import Wrapped

        if any(map(damage.is_in, operands.values())):
            return None  # this call is computed from the exact numbers too, and may well wrap back
        size = torch.broadcast_tensors(*operands.values())[0].numel()  # type: ignore[no-untyped-call]
        is_followed = size <= damage.MAX_ELEMENTS and all(map(damage.can_follow, operands.values()))
        report = suspicions.report_later(Wrapped(stray, is_followed), site, operation, operands, args, kwargs)
        if report is None:
            return None
        if not is_followed:
            report()
            return None
        suspicion = damage.Suspicion(
            report,
            wrapped=dtypes.wrapped(stray, str(left.dtype).removeprefix("torch.")),
            is_offset=name == "sub" and type(right) is int and not is_reflected and left.dtype is torch.uint8,
            operands=tuple(map(weakref.ref, operands.values())),
        )
        return partial(damage.follow, exact=compute(torch.int64, *operands.values()), suspicion=suspicion)
    return None


def _first_outside(dtype: torch.dtype, compute: Callable[..., Tensor], *operands: Tensor) -> int | None:
    from miscast.frameworks.pytorch.core.pieces import pieces_of

    try:
        pieces = pieces_of(*operands)
    except RuntimeError:  # shapes that do not fit: the call itself is about to say so
        return None
    limits = torch.iinfo(dtype)
    for piece in pieces:
        if not can_be_read(exact := compute(*piece)):
            return None
        if exact.min() < limits.min or exact.max() > limits.max:
            outside = exact[exact.isfinite() & ((exact < limits.min) | (exact > limits.max))]
            if len(outside):
                return int(outside[0].item())
    return None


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
        try:
            numbers = torch.as_tensor(value)
        except (TypeError, ValueError, RuntimeError):
            return
        # Pixels, audio samples and quantized weights are scaled up to fill a narrow dtype, and then rounding is meant.
        is_scaled = destination.dtype is torch.uint8 or (destination.dtype in SMALL_INTEGERS and numbers.dim())
        if is_readable(numbers) and (fraction := _fraction_among(numbers, 1 if is_scaled else COARSE_BELOW)):
            from miscast.model.facts import Truncated

            operands = {"input": destination, **({"value": value} if isinstance(value, Tensor) else {})}
            suspicions.report(Truncated(fraction), site, operation, operands, args, kwargs)


def _fraction_among(numbers: Tensor, limit: int) -> float | None:
    """The first, unless some number is larger than the limit."""
    from miscast.frameworks.pytorch.core.pieces import pieces_of

    found = None
    for (piece,) in pieces_of(numbers):
        if (wide := piece.double()).abs().max() > limit:
            return None
        if found is None and len(fractions := wide[(wide - wide.round()).abs() > 1e-4]):
            found = fractions[0].item()
    return found


def after_range(operation: str, args: Args, kwargs: Kwargs, result: Any) -> None:
    if result.dtype not in _EXACT_UP_TO or not all(type(bound) is int for bound in args):
        return
    if max(map(abs, args)) > _EXACT_UP_TO[result.dtype] and (site := _due_call()) is not None:
        with guard.investigating(), tags.unseen():
            start, step = args[0] if args[1:] else 0, args[2] if args[2:] else kwargs.get("step", 1)
            if "end" not in kwargs and is_readable(result) and _can_be_followed(result):
                exact = start + step * torch.arange(len(result), dtype=torch.float64, device="cpu")
                _follow_if_merged(exact, 1, site, operation, {"result": result}, args, kwargs)


def after_cast(operation: str, site: Site, args: Args, kwargs: Kwargs, result: Tensor) -> None:
    source = args[0]
    into_float = source.dtype in (torch.int32, torch.int64) and result.dtype in _EXACT_UP_TO
    back_to_integer = source.dtype in _EXACT_UP_TO and result.dtype in (torch.int32, torch.int64)
    if not (into_float or back_to_integer) or torch.jit.is_tracing() or not sampling.is_due(site):  # type: ignore[attr-defined, no-untyped-call]
        return
    with guard.investigating(), tags.unseen():
        if not is_readable(source):
            return
        largest = max(abs(each.item()) for each in (source.detach().amin(), source.detach().amax()))
        if not largest > _EXACT_UP_TO[result.dtype if into_float else source.dtype]:
            return
        from miscast.frameworks.pytorch.diagnosis import damage, facts
        from miscast.model.facts import RoundedEarlier

        if damage.is_in(source):
            return
        if into_float and _can_be_followed(result):
            operands = {"result": result, "input": source}
            _follow_if_merged(source.cpu(), KEPT_SHARE_OF_DISTINCT_VALUES, site, operation, operands, args, kwargs)
        elif back_to_integer and _held_integers(tags.link_of(source)):
            values = facts.summarise(source)
            if values is not None and values.whole:
                suspicions.report(RoundedEarlier(largest), site, operation, {"input": source}, args, kwargs)


def _can_be_followed(rounded: Tensor) -> bool:
    """Rounding alone is no fault, so what cannot be followed to a result gets no warning."""
    from miscast.frameworks.pytorch.diagnosis import damage

    if not (is_small := damage.can_follow(rounded)):
        active.host.disclose(_TOO_LARGE)
    return is_small


def _follow_if_merged(
    exact: Tensor, share: float, site: Site, operation: str, operands: dict[str, Tensor], args: Args, kwargs: Kwargs
) -> None:
    from miscast.frameworks.pytorch.diagnosis import damage
    from miscast.model.facts import Merged

    before, after = len(torch.unique(exact)), len(torch.unique(operands["result"].float()))
    found = Merged(before, after)
    if after < share * before and (report := suspicions.report_later(found, site, operation, operands, args, kwargs)):
        damage.follow(operands["result"], exact, damage.Suspicion(report))


def _held_integers(chain: Link | None) -> bool:
    """Whether a float tensor was given its numbers, and did not draw or learn them."""
    while chain is not None and chain.how is not How.LAYER:
        is_filled_buffer = chain.how is How.MADE and chain.operation in ("zeros", "empty")
        if chain.dtype in _INTEGERS or chain.how is How.CONVERTED or is_filled_buffer:
            return True
        chain = chain.parent
    return False
