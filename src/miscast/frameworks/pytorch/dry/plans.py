"""Whether a call is computed, and what it returns if it is not. Calls with like operands share one plan."""

import math
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.pytorch.core.calls import Args, Kwargs, tensors_in
from miscast.frameworks.pytorch.dry import layouts, limits, refusals
from miscast.frameworks.pytorch.dry.layouts import Results
from miscast.frameworks.pytorch.dry.traits import Traits

_MAX_PLANS = 20_000
_HALF_MAX = 65504.0


class Plan:
    def __init__(self, operator: Any, traits: Traits, args: Args, kwargs: Kwargs, operands: list[Tensor]) -> None:
        self._results: Results | Exception | None = None
        self._is_checked = self.lacks_shape_rule = False
        self.is_plain = _is_plain(operands, kwargs) and not traits.name.startswith("quantize_per")
        if not self.is_plain:
            self.fits_known = self.fits_made_up = self.fits_evidence = True
            self._results = NotImplementedError()
            return
        read = operands[traits.ignores_first or traits.looks_up :]
        made = self._sizes_made(operator, traits, args, kwargs, operands)
        limit = limits.of_an_ordering if traits.name in ("randperm", "arange") else limits.of
        are_small = all(size <= limit(dtype) for size, dtype in made)
        are_readable = all(tensor.numel() <= limits.READ for tensor in read)
        self.fits_known = are_small and are_readable
        self.fits_made_up = are_small and not any(map(limits.is_large, read))
        self.fits_evidence = self.fits_known or (are_readable and all(size <= limits.READ for size, _ in made))

    def _sizes_made(
        self, operator: Any, traits: Traits, args: Args, kwargs: Kwargs, operands: list[Tensor]
    ) -> list[tuple[int, torch.dtype]]:
        """Meta kernels are slow, so none is asked where the results are plainly small."""
        made = [(tensor.numel(), tensor.dtype) for tensor in traits.written_by(args, kwargs)]
        if not (traits.returns_new_tensors or traits.has_outs):
            return made
        if (traits.is_elementwise or traits.is_reduction) and _broadcast_size(operands) <= limits.FLOATS:
            return made
        results = self._find_results(operator, traits, args, kwargs)
        if isinstance(results, Exception):
            return made + [(tensor.numel(), tensor.dtype) for tensor in operands]
        return made + [(each.size, each.dtype) for each in (*results.new, *dict(results.resized).values())]

    def _find_results(self, operator: Any, traits: Traits, args: Args, kwargs: Kwargs) -> Results | Exception:
        if self._results is None:
            try:
                self._results = layouts.results_of(operator, traits, args, kwargs)
            except Exception as error:
                is_data_dependent = torch.Tag.dynamic_output_shape in operator.tags and traits.name != "index"
                self.lacks_shape_rule = is_data_dependent or isinstance(error, NotImplementedError)
                self._results = RuntimeError()  # the error itself would keep the program's frames alive
        return self._results

    def results(self, operator: Any, traits: Traits, args: Args, kwargs: Kwargs) -> Results | None:
        """For a call that is not computed. It raises what the kernel would. None if only the kernel can tell."""
        results = self._find_results(operator, traits, args, kwargs)
        if isinstance(results, Exception):
            return None
        if not self._is_checked:
            refusals.check_dtypes(operator, traits, args, kwargs)
            refusals.check_shapes(operator, traits, args, kwargs)
            self._is_checked = True
        return results


class Plans:
    def __init__(self) -> None:
        self._known: dict[object, Plan] = {}

    def plan_for(self, operator: Any, traits: Traits, args: Args, kwargs: Kwargs, operands: list[Tensor]) -> Plan:
        """Also lists the call's tensors in `operands`. Raises `RuntimeError` for one that has no strides."""
        key: list[object] = [operator, torch.get_default_dtype()]
        _describe(args, key, operands, traits.is_elementwise)
        if kwargs:
            key += kwargs
            _describe(kwargs.values(), key, operands, traits.is_elementwise)
        plan = self._known.get(frozen := tuple(key))
        if plan is None:
            if len(self._known) >= _MAX_PLANS:
                self._known.clear()
            plan = self._known[frozen] = Plan(operator, traits, args, kwargs, operands)
        return plan


def _describe(values: Any, key: list[object], operands: list[Tensor], is_elementwise: bool) -> None:
    for value in values:
        kind = type(value)
        if kind is int or value is None or kind is torch.dtype:
            key.append(value)
        elif isinstance(value, Tensor):
            operands.append(value)
            key.append((value.shape, value.stride(), value.dtype, value.is_cpu))
        elif kind is list or kind is tuple:
            key.append("[")
            _describe(value, key, operands, is_elementwise)
            key.append("]")
        elif kind is float and is_elementwise and abs(value) <= _HALF_MAX:  # a learning rate differs at every step
            key.append(kind)
        elif kind in (bool, float, complex, str, torch.device, torch.layout, torch.memory_format):
            key.append((kind, value))
        else:
            key.append(kind)


def _is_plain(operands: list[Tensor], kwargs: Kwargs) -> bool:
    """Dense and in the host's memory, as all that is on a virtual device is."""
    device = kwargs.get("device")
    if (device is not None and device.type != "cpu") or kwargs.get("layout") not in (None, torch.strided):
        return False
    return all(each.is_cpu and each.layout is torch.strided and not each.is_quantized for each in operands)


def _broadcast_size(operands: list[Tensor]) -> int:
    lengths: dict[int, int] = {}
    for tensor in tensors_in(operands):
        for dim, length in enumerate(reversed(tensor.shape)):
            lengths[dim] = max(length, lengths.get(dim, 1))
    return math.prod(lengths.values())
