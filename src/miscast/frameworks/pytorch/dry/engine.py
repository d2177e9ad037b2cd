"""Serves each operator of a dry run: it computes what is small, and returns stand-ins for the rest."""

import re
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.common import guard
from miscast.frameworks.pytorch.core.calls import Args, Function, Handler, Kwargs, call_through, tensors_in
from miscast.frameworks.pytorch.core.tags import TensorBase
from miscast.frameworks.pytorch.core.values import HOLLOW, KNOWN, MADE_UP, set_state, state_of
from miscast.frameworks.pytorch.dry import limits, refusals, stand_ins
from miscast.frameworks.pytorch.dry.disclosure import Disclosure
from miscast.frameworks.pytorch.dry.layouts import Layout, Results, Written
from miscast.frameworks.pytorch.dry.plans import Plan, Plans
from miscast.frameworks.pytorch.dry.traits import Traits, traits_of

Special = Callable[["Engine", Any, Args, Kwargs], Any]
"""Serves an operator that needs more than a meta kernel."""

_ABOUT_VALUES = re.compile(
    r"out of (range|bounds)|between 0 and 1|probabilit|\bnan\b|\binf\b|finite|singular|positive.definite|converge"
    r"|non-?negative|ZeroDivision|invalid multinomial|>= 0|pivots|Could not run|mixed dtype",
    re.IGNORECASE,
)
_storage = TensorBase.untyped_storage


class _Thread(threading.local):
    computes_all = False


class Engine:
    def __init__(
        self, disclosure: Disclosure, special_for: Callable[[Any], Special | None], look_inside: Handler
    ) -> None:
        self.disclosure, self._special_for, self.look_inside = disclosure, special_for, look_inside
        self._plans, self._thread = Plans(), _Thread()
        self._known: dict[Any, tuple[Traits, Special | None]] = {}

    def compute(self, operator: Any, args: Args, kwargs: Kwargs) -> Any:
        if self._thread.computes_all:
            return operator(*args, **kwargs)
        known = self._known.get(operator)
        if known is None:
            known = self._known[operator] = traits_of(operator), self._special_for(operator)
        traits, special = known
        if special is not None:
            return special(self, operator, args, kwargs)
        if traits.touches_no_values:
            return operator(*args, **kwargs)
        return self.serve(operator, traits, args, kwargs)

    def call_in_full(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        """For a function whose tensors hold bytes, and none of the program's values."""
        outer, self._thread.computes_all = self._thread.computes_all, True
        try:
            return function(*args, **kwargs)
        finally:
            self._thread.computes_all = outer

    def serve(self, operator: Any, traits: Traits, args: Args, kwargs: Kwargs) -> Any:
        """The usual way, by sizes and by what is known of the operands."""
        operands: list[Tensor] = []
        try:
            plan = self._plans.plan_for(operator, traits, args, kwargs, operands)
            state = _state_read(traits, operands)
        except RuntimeError:  # a sparse or nested tensor
            plan = None
        if plan is None:
            return self.compute_anyway(operator, args, kwargs)
        if state == KNOWN:
            if plan.fits_known or (plan.fits_evidence and guard.state.busy):
                result = operator(*args, **kwargs)
                if traits.overwrites_first and _is_whole(operands[0]):
                    _storage(operands[0])._miscast_values = KNOWN
                return result
        elif state == MADE_UP and plan.fits_made_up:
            try:
                return _marked(operator(*args, **kwargs), traits, args, kwargs)
            except (RuntimeError, IndexError) as error:
                if not _ABOUT_VALUES.search(str(error)):
                    raise
        results = plan.results(operator, traits, args, kwargs)
        if results is None:
            return self._ask_the_kernel(operator, plan, args, kwargs, operands)
        if traits.name in refusals.RANGE_CHECKED:
            refusals.check_ranges(operator, traits.name, args, kwargs)
        if traits.is_blank and not traits.has_outs:
            return stand_ins.blank(results.returned, KNOWN)
        self.disclosure.values_are_made_up()
        return _stand_in(results, traits, args, kwargs)

    def compute_anyway(self, operator: Any, args: Args, kwargs: Kwargs, call: Handler = call_through) -> Any:
        """Whatever the sizes. The results are as unknown as the operands."""
        result, traits = call(operator, args, kwargs), traits_of(operator)
        operands = tensors_in((*args, *kwargs.values()))[traits.ignores_first :]
        if any(map(state_of, operands)):
            for tensor in (*tensors_in((result,)), *traits.written_by(args, kwargs)):
                set_state(tensor, max(MADE_UP, state_of(tensor)))
        return result

    def _ask_the_kernel(self, operator: Any, plan: Plan, args: Args, kwargs: Kwargs, operands: list[Tensor]) -> Any:
        """Where the meta kernel refused the call, the kernel does too before it computes, and in the usual words."""
        if operator.namespace != "aten" and plan.is_plain:  # a library's, which is most often made of PyTorch's own
            return self.compute_anyway(operator, args, kwargs, self.look_inside)
        if plan.lacks_shape_rule and any(tensor.numel() > limits.WITHOUT_A_SHAPE_RULE for tensor in operands):
            traits = traits_of(operator)
            refusals.check_dtypes(operator, traits, args, kwargs)  # a wrong dtype is `NotImplementedError` too
            self.disclosure.refuse(f"`{traits.name}` of so large a tensor")
        return self.compute_anyway(operator, args, kwargs)


def _state_read(traits: Traits, operands: list[Tensor]) -> int:
    if traits.ignores_first or (traits.overwrites_first and _is_whole(operands[0])):
        operands = operands[1:]
    state = KNOWN
    for tensor in operands:
        found = _storage(tensor)._miscast_values
        if found > state:
            state = found
    return state


def _is_whole(tensor: Tensor) -> bool:
    return bool(tensor.nbytes == _storage(tensor).nbytes()) and 0 not in tensor.stride()


def _marked(result: Any, traits: Traits, args: Args, kwargs: Kwargs) -> Any:
    """For the result of computing with made-up values."""
    outputs = [result] if type(result) is Tensor else tensors_in((result,))
    if traits.written or traits.name == "native_batch_norm":
        outputs += traits.written_by(args, kwargs)
    for tensor in outputs:
        set_state(tensor, MADE_UP)
        if tensor.is_cpu and tensor.layout is torch.strided and tensor.is_contiguous():
            stand_ins.tame(tensor)
    return result


def _stand_in(results: Results, traits: Traits, args: Args, kwargs: Kwargs) -> Any:
    returned = results.returned
    if type(returned) is Layout and not traits.written:
        return stand_ins.make(returned, traits.name, args, kwargs)
    written = traits.written_by(args, kwargs)
    for position, layout in results.resized:
        resize(written[position], layout)
    for tensor in written:
        leave_unwritten(tensor, traits, args, kwargs)
    return _build(returned, written, traits.name, args, kwargs)


def _build(part: Any, written: list[Tensor], name: str, args: Args, kwargs: Kwargs) -> Any:
    """Not a closure: one that calls itself is a cycle, which would keep the operands' memory until a collection."""
    if type(part) is Layout:
        return stand_ins.make(part, name, args, kwargs)
    if type(part) is Written:
        return written[part.position]
    if type(part) in (list, tuple):
        return type(part)(_build(each, written, name, args, kwargs) for each in part)
    return part


def leave_unwritten(tensor: Tensor, traits: Traits, args: Args, kwargs: Kwargs) -> None:
    """The tensor's storage no longer holds the program's values."""
    storage = _storage(tensor)
    if storage.nbytes() > limits.of(tensor.dtype) * tensor.dtype.itemsize:
        storage._miscast_values = HOLLOW
    elif storage._miscast_values == KNOWN:
        if tensor.numel() > (limits.FILLED if tensor.is_floating_point() else limits.FLOATS):
            storage._miscast_values = HOLLOW
            return
        storage._miscast_values = MADE_UP
        if (traits.overwrites_first or traits.has_outs) and 0 not in tensor.stride():  # it may never have been set
            stand_ins.fill(tensor, traits.name, args, kwargs)


def resize(tensor: Tensor, layout: Layout) -> None:
    """A storage that is too small is replaced, since growing it would copy it."""
    storage = _storage(tensor)
    if storage.nbytes() >= layout.nbytes + tensor.storage_offset() * layout.dtype.itemsize:
        tensor.as_strided_(layout.shape, layout.strides)
        return
    larger = _storage(stand_ins.blank(layout, HOLLOW))
    vars(larger).update({name: value for name, value in vars(storage).items() if name == "_miscast_link"})
    TensorBase.set_(tensor, larger, 0, layout.shape, layout.strides)
