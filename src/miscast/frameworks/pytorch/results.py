"""Records what a PyTorch program computes, trains and puts on the GPU. Installed only under `miscast fix`."""

import threading
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from miscast.frameworks.common import active, guard, readings, recording
from miscast.frameworks.common.digests import digest_of, stride_for
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.common.recording import Recorder, is_due
from miscast.frameworks.pytorch.core import modestack, tags
from miscast.frameworks.pytorch.core.calls import Args, Function, Kwargs, call_through, name_of, tensors_in
from miscast.frameworks.pytorch.core.observer import Observer
from miscast.frameworks.pytorch.dry.limits import can_be_read
from miscast.frameworks.pytorch.slips import LateLayers, Scales, SmallSteps
from miscast.model.methods import CONVERSIONS
from miscast.model.results import Digest, Peak, UpdatedTwice

MAX_SAVED_TENSORS = 500
_READ_FOR_A_NORM = 4096
_READERS = frozenset(
    {"item", "tolist", "numpy", "__array__", "__repr__", "__format__", "__float__", "__int__", "__bool__"}
)
_WRITE_THEIR_ARGUMENT = frozenset({"__setitem__", "index_put_", "index_copy_", "scatter_", "masked_scatter_"})
# Edits add and remove these, so they cannot be counted off between two runs. Or their results are no values.
_UNCOMPARED = CONVERSIONS | {"detach", "as_tensor", "tensor", "empty", "empty_like", "new_empty", "new", "__get__"}


class _State(threading.local):
    is_reading = False
    is_moving_a_model = False


_state = _State()


def install(patches: Patches, observer: Observer) -> None:
    """Call it before `mode.install`."""
    recorder = recording.recorder
    torch.manual_seed(recorder.seed)
    readings.watch_saves(patches)
    LateLayers(recorder).install(patches)
    patches.set(modestack, "ours", _RecordingMode(recorder, observer))
    patches.wrap(torch.nn.Module, "_apply", _move_model)
    patches.wrap(torch, "save", partial(_save, recorder))
    patches.on_undo(register_optimizer_step_post_hook(_Steps(recorder).after_step).remove)


class _RecordingMode(modestack.WatchMode):
    def __init__(self, recorder: Recorder, observer: Observer) -> None:
        super().__init__()
        self._observer = observer
        self._recorder, self._arrivals, self._scales = recorder, _Arrivals(recorder), Scales(recorder)
        self._small_steps, self._repairs_seen = SmallSteps(recorder), self._observer.repairs

    def __torch_function__(self, func: Function, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        if _state.is_reading or guard.state.busy or self.handlers[func] is call_through:
            return super().__torch_function__(func, types, args, kwargs)
        name = name_of(func)
        _state.is_reading = name in _READERS  # printing a tensor reads it many times over
        try:
            result = super().__torch_function__(func, types, args, kwargs)
        finally:
            _state.is_reading = False
        if result is not NotImplemented:
            try:
                with tags.unseen():
                    self._record(name, args, kwargs or {}, result)
            except Exception as fault:
                active.host.internal_error(fault)
        return result

    def _record(self, name: str, args: Args, kwargs: Kwargs, result: Any) -> None:
        recorder, operands = self._recorder, tensors_in((*args, *kwargs.values()))
        if name in _READERS:
            recorder.offer("value", name, partial(digest, args[0]))
            self._repairs_seen = self._observer.repairs
        elif name == "backward" and operands:
            recorder.offer("loss", name, partial(digest, operands[0]))
            recorder.offer("gradients", name, lambda: _norms([leaf.grad for leaf in _leaves_of(operands[0])]))
        elif outputs := operands[-1:] if name in _WRITE_THEIR_ARGUMENT else tensors_in((result,)):
            self._arrivals.note(outputs, operands)
            if was_repaired := self._repairs_seen != self._observer.repairs:
                self._arrivals.note_copies(operands)
                self._small_steps.note((operands or outputs)[0], outputs[0])
            self._scales.note(name, operands, was_repaired)
            if operands and name not in _UNCOMPARED:
                self._record_call(name, outputs[0])

    def _record_call(self, name: str, output: Tensor) -> None:
        recorder = self._recorder
        was_repaired, self._repairs_seen = self._repairs_seen != self._observer.repairs, self._observer.repairs
        ordinal = recorder.count("call", name)
        if (name, ordinal) in recorder.repaired_calls or (was_repaired and is_due(recorder.count("repair", name))):
            recorder.keep("call", name, ordinal, partial(digest, output))


class _Arrivals:
    """Counts the live bytes that were moved to a GPU, or made or loaded there, and not those computed there."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._known: dict[int, weakref.ref[Any]] = {}
        self._live = self._peak = 0

    def note(self, outputs: list[Tensor], operands: list[Tensor]) -> None:
        on_gpu = [operand for operand in operands if _is_on_gpu(operand)]
        for output in filter(_is_on_gpu, outputs):
            storage = tags.storage_of(output)
            if storage is None or id(storage) in self._known:
                continue
            has_arrived = not on_gpu or tags.shares_storage(output, on_gpu)  # the first sight of what was loaded
            size = storage.nbytes() if has_arrived and not _state.is_moving_a_model else 0
            self._known[id(storage)] = weakref.ref(storage, partial(self._release, id(storage), size))
            self._live += size
            self._reach(self._live)

    def note_copies(self, operands: list[Tensor]) -> None:
        """Those that a repair made for one call."""
        self._reach(self._live + sum(each.numel() * each.element_size() for each in operands if not _is_on_gpu(each)))

    def _reach(self, size: int) -> None:
        if size > self._peak * 1.1:
            self._peak = size
            self._recorder.write(Peak(size))

    def _release(self, key: int, size: int, _: object) -> None:
        self._known.pop(key, None)
        self._live -= size


class _Steps:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()

    def after_step(self, optimizer: Optimizer, args: Args, kwargs: Kwargs) -> None:
        with tags.unseen():
            if optimizer not in self._optimizers:
                self._optimizers.add(optimizer)
                held = Counter(id(each) for other in self._optimizers for each in _trained_by(other))
                self._recorder.write(UpdatedTwice(sum(count > 1 for count in held.values())))
            self._recorder.offer("parameters", "step", lambda: _norms(_trained_by(optimizer)))


def digest(tensor: Tensor) -> Digest | None:
    array = _read(tensor, stride_for(tensor.numel()))
    return None if array is None else digest_of(array, str(tensor.dtype).removeprefix("torch."), tensor.numel())


def _norms(tensors: list[Any]) -> Digest | None:
    """One number for each tensor. In order of size, because an edit may change the order that they are met in."""
    present = [tensor for tensor in tensors if tensor is not None]
    arrays = ((each.numel(), _read(each, each.numel() // _READ_FOR_A_NORM | 1)) for each in present)
    norms = sorted((size, abs(array).mean()) for size, array in arrays if array is not None and size)
    coarsest = max((each.dtype for each in present), key=lambda dtype: torch.finfo(dtype).eps, default=torch.float32)
    return digest_of([norm for _, norm in norms], str(coarsest).removeprefix("torch."))


def _read(tensor: Tensor, stride: int) -> Any:
    """A copy, as an array. None where there are no values to read, as inside `vmap`, or reading has side effects."""
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return None  # a distributed tensor would talk to the other ranks
    if not can_be_read(tensor):
        return None
    wide = torch.complex128 if tensor.is_complex() else torch.float64 if tensor.is_floating_point() else torch.int64
    try:
        return tensor.detach().reshape(-1)[::stride].cpu().to(wide, copy=True).resolve_conj().numpy()
    except (RuntimeError, TypeError, ValueError):
        return None


def _leaves_of(loss: Tensor) -> Iterator[Tensor]:
    pending: list[Any] = [loss.grad_fn]
    seen = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += (following for following, _ in node.next_functions)
            if type(node).__name__ == "AccumulateGrad":
                yield node.variable


def _trained_by(optimizer: Optimizer) -> list[Tensor]:
    return [each for group in optimizer.param_groups for each in group["params"] if each.grad is not None]


def _is_on_gpu(tensor: Tensor) -> bool:
    return tags.device_of(tensor) not in (None, "cpu", "meta")


def _move_model(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    was_moving, _state.is_moving_a_model = _state.is_moving_a_model, True
    try:
        return original(*args, **kwargs)
    finally:
        _state.is_moving_a_model = was_moving


def _save(recorder: Recorder, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    with tags.unseen():
        for path, tensor in islice(_tensors_within(args[0] if args else kwargs.get("obj"), ""), MAX_SAVED_TENSORS):
            recorder.offer("saved", path, partial(digest, tensor))
    return original(*args, **kwargs)


def _tensors_within(value: object, path: str, depth: int = 4) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield path, value
    elif depth and isinstance(value, (Mapping, list, tuple)):
        for key, item in islice(value.items() if isinstance(value, Mapping) else enumerate(value), MAX_SAVED_TENSORS):
            yield from _tensors_within(item, f"{path}/{key}", depth - 1)
