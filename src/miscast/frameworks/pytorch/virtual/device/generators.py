"""Random generators of the virtual devices. All draw CPU numbers, so that a run prints what its CPU run prints."""

import struct
import zlib
from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.calls import Function
from miscast.frameworks.pytorch.core.observer import Observer
from miscast.frameworks.pytorch.core.tags import device_of, unseen
from miscast.frameworks.pytorch.virtual.device.devices import is_gpu, parse

_Real = torch._C.Generator
_SEED_AND_OFFSET = struct.Struct("<QQ")  # all the state that a CUDA generator has
_MAX_MOMENTS = 1024
_CLAIM = "virtual_device"


class _AnyGenerator(type(_Real)):  # type: ignore[misc]
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, _Real) if cls is Generator else type.__instancecheck__(cls, value)


class Generator(_Real, metaclass=_AnyGenerator):
    """Stands in for `torch.Generator`: a CPU generator that may claim a virtual device."""

    __module__ = "torch"  # so that a pickle names PyTorch's class
    _claimed: torch.device | None = None
    _offset = 0
    _kind: str | None = None  # this and the observer are the run's, for as long as it lasts
    _observer = Observer()

    def __new__(cls, device: Any = "cpu") -> Self:
        parsed = parse("cpu" if device is None else device, cls._kind or "cuda")
        if parsed.type != cls._kind:
            return super().__new__(cls, parsed)  # type: ignore[call-arg]
        generator = super().__new__(cls)
        generator._claimed = parsed
        return generator

    def __init__(self, device: Any = "cpu") -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        """A CPU generator to plain Python, which passes over the attribute that names the virtual device."""
        if not self._claimed:
            return torch.Generator, (self.device,), (self.initial_seed(), None, self.get_state())
        state = _Real.get_state(self)
        vars(state)[_CLAIM] = str(self._claimed)
        return torch.Generator, ("cpu",), (self.initial_seed(), None, state)

    def __setstate__(self, saved: tuple[int, int | None, Tensor]) -> None:
        super().__setstate__(saved)
        if (claim := getattr(saved[2], _CLAIM, None)) and parse(claim).type == self._kind:
            self._claimed = parse(claim)

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self._claimed or super().device

    def set_state(self, state: Tensor) -> Self:
        self._observer.watched(set_state, self, state)
        return self

    def clone_state(self) -> "Generator":
        return Generator(self.device).set_state(_Real.get_state(self))

    def get_offset(self) -> int:
        return self._offset if self._claimed else super().get_offset()

    def set_offset(self, offset: int) -> Self:
        if not self._claimed:
            super().set_offset(offset)
        elif offset % 4 and self._claimed.type == "cuda":
            raise RuntimeError("offset must be a multiple of 4")
        self._offset = offset
        return self

    def _restore(self, state: Tensor) -> None:
        if self._claimed and (saved := _seed_and_offset(state)):
            self.manual_seed(saved[0])
        else:
            _Real.set_state(self, state)


class DefaultGenerator(Generator):
    """A device's own generator. Its draws come from the CPU's stream, so its state names a moment of that stream."""

    _moments: dict[int, Tensor]  # states of the CPU's stream, by the offset that stands for each

    def get_state(self) -> Tensor:
        with unseen():
            moment = torch.default_generator.get_state()
            offset = 4 * zlib.crc32(bytes(moment.tolist()))
        self._moments[offset] = moment
        if len(self._moments) > _MAX_MOMENTS:
            self._moments.pop(next(iter(self._moments)), None)
        return torch.tensor(list(_SEED_AND_OFFSET.pack(self.initial_seed(), offset)), dtype=torch.uint8, device="cpu")

    def _restore(self, state: Tensor) -> None:
        saved = _seed_and_offset(state)
        if saved is None and self.device.type == "cuda":
            raise RuntimeError("RNG state is wrong size")
        if saved is not None:
            self.manual_seed(saved[0])
            if saved[1] in self._moments:
                torch.default_generator.set_state(self._moments[saved[1]])


def install(patches: Patches, kind: str, observer: Observer) -> None:
    patches.set_all(Generator, _kind=kind, _observer=observer)
    patches.set(torch, "Generator", Generator)
    patches.wrap(torch.random, "set_rng_state", partial(_set_rng_state, observer))
    patches.set(torch, "set_rng_state", torch.random.set_rng_state)


def defaults_for(names: Iterable[str]) -> Any:
    """One for each device. A state that one of them gave may be set on another."""
    generators = tuple(map(DefaultGenerator, names))
    moments: dict[int, Tensor] = {}
    for generator in generators:
        generator._moments = moments
    return generators


def set_state(generator: Generator, new_state: Tensor) -> None:
    _require_cpu(new_state)
    generator._restore(new_state)


def _set_rng_state(observer: Observer, original: Function, new_state: Tensor) -> None:
    def set_rng_state(new_state: Tensor) -> None:
        _require_cpu(new_state)
        original(new_state)

    observer.watched(set_rng_state, new_state)


def _require_cpu(state: object) -> None:
    if isinstance(state, Tensor) and (is_gpu(device_of(state)) or state.dtype != torch.uint8):
        raise TypeError("RNG state must be a torch.ByteTensor")


def _seed_and_offset(state: object) -> tuple[int, ...] | None:
    """A state may hold the seed alone."""
    size = _SEED_AND_OFFSET.size
    if isinstance(state, Tensor) and state.shape in ((size,), (size // 2,)):
        return _SEED_AND_OFFSET.unpack(bytes(state.tolist()).ljust(size, b"\0"))
    return None
