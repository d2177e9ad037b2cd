"""Which storages have memory on which virtual GPU, now and at its peak."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import Any, Literal
from weakref import ref

import torch

from miscast.frameworks.common import active, collector
from miscast.frameworks.common.lineage import Link
from miscast.frameworks.pytorch.virtual.device.profiles import DeviceProfile
from miscast.frameworks.pytorch.virtual.memory.allocator import Allocator, Block
from miscast.frameworks.pytorch.virtual.memory.configuration import Configuration, from_environment
from miscast.frameworks.pytorch.virtual.memory.history import History, Stack
from miscast.frameworks.pytorch.virtual.memory.origins import Origin, is_in_backward
from miscast.model.memory import GpuMemory, Parts
from miscast.model.sizes import GIB, KIB, MIB

Part = Literal["parameters", "gradients", "optimizer", "activations", "other"]


class Charge(ref[Any]):
    """A storage's memory. As a weak reference to the storage, it tells the ledger when that is freed."""

    __slots__ = ("block", "born", "gpu", "is_state", "link", "origin", "part", "requested", "size", "stack")
    __hash__ = object.__hash__

    gpu: "Gpu"
    origin: Origin
    part: Part
    requested: int
    block: Block | None  # None before it is allocated, and after it is freed
    size: int  # of its block
    born: int  # by the ledger's clock
    stack: Stack
    link: Link | None  # the storage's, which may be wanted after its death
    is_state: bool  # an optimizer keeps it from step to step


class Owner:
    """Stands for memory that no storage has. That is freed with it."""


class Gpu:
    def __init__(self, name: str, profile: DeviceProfile, history: History) -> None:
        self.name, self.index = name, int(name.partition(":")[2] or 0)
        self.total, self.capacity = profile.total_memory, profile.total_memory - profile.context
        self.fraction = 1.0
        self.allocator = Allocator(self.capacity, lambda *event: history.add(self.index, *event))
        self.live: dict[int, Charge] = {}  # by birth, oldest first
        self.has_overflowed = False  # and the run has gone on
        # The program cannot reset these.
        self.peak = self.peak_reserved = self.peak_time = 0
        self._gone_since_peak: list[Charge] = []

    @property
    def free(self) -> int:
        return max(self.capacity - self.allocator.reserved.current, 0)

    def allow(self, fraction: float) -> None:
        self.fraction, self.allocator.limit = fraction, min(self.capacity, int(fraction * self.total))

    def add(self, charge: Charge) -> bool:
        """Returns whether this makes a new peak."""
        self.live[charge.born] = charge
        self.peak_reserved = max(self.peak_reserved, self.allocator.reserved.current)
        if self.allocator.allocated.current <= self.peak:
            return False
        self.peak, self.peak_time = self.allocator.allocated.current, charge.born
        self._gone_since_peak.clear()
        return True

    def remove(self, charge: Charge) -> None:
        del self.live[charge.born]
        if charge.born <= self.peak_time:
            self._gone_since_peak.append(charge)

    def at_peak(self) -> list[Charge]:
        """What a storage is for may be learnt long after it was made, so the peak is kept as charges and not sums."""
        return [charge for charge in list(self.live.values()) if charge.born <= self.peak_time] + self._gone_since_peak

    def summary(self) -> GpuMemory:
        return GpuMemory(self.name, self.allocator.limit, self.peak, self.peak_reserved, parts_of(self.at_peak()))

    def refusal(self, requested: int) -> torch.OutOfMemoryError:
        """In CUDA's words, which programs look for."""
        allocated, reserved = self.allocator.allocated.current, self.allocator.reserved.current
        allowed = f"{_cuda_size(self.allocator.limit)} allowed; " if self.fraction < 1 else ""
        return torch.OutOfMemoryError(
            f"CUDA out of memory. Tried to allocate {_cuda_size(self.allocator.segment_size(requested))}. "
            f"GPU {self.index} has a total capacity of {_cuda_size(self.total)} of which {_cuda_size(self.free)} "
            "is free. Including non-PyTorch memory, this process has "
            f"{_cuda_size(self.total - self.free)} memory in use. {allowed}"
            f"Of the allocated memory {_cuda_size(allocated)} is allocated by PyTorch, and "
            f"{_cuda_size(reserved - allocated)} is reserved by PyTorch but unallocated. If reserved but unallocated "
            "memory is large try setting PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation.  "
            "See documentation for Memory Management  "
            "(https://pytorch.org/docs/stable/notes/cuda.html#environment-variables)"
        )


class Ledger:
    """A storage may die at any moment and in any thread, so its death is only queued, until the next entry."""

    def __init__(self, profile: DeviceProfile) -> None:
        self._profile = profile
        self.gpus: dict[str, Gpu] = {}
        self.history = History()
        self.lock = threading.RLock()
        self._configuration: Configuration | None = None  # read at the first use, as PyTorch does
        self.has_recomputed = False  # a module has run in a backward pass, as under checkpointing
        self.trained_in_eval: set[Origin] = set()  # a backward pass used what these made in evaluation mode
        self.clock = 0  # counts allocations
        self.on_peak: Callable[[Gpu], None] = lambda gpu: None
        self.may_go_on: Callable[[Charge, BaseException], bool] = lambda charge, error: False
        self.undecided: tuple[Charge, Charge | None] | None = None
        self._dead: deque[Charge] = deque()

    def gpu(self, name: str) -> Gpu:
        if name not in self.gpus:
            collector.note_data()
            configuration = self._configuration or self._adopt(from_environment())
            gpu = self.gpus.setdefault(name, Gpu(name, self._profile, self.history))
            gpu.allocator.configure(configuration)
            gpu.allow(configuration.fraction)
        return self.gpus[name]

    def configure(self, settings: str) -> None:
        configuration = self._adopt((self._configuration or from_environment()).updated(settings))
        for gpu in self.gpus.values():
            gpu.allocator.configure(configuration)

    def _adopt(self, configuration: Configuration) -> Configuration:
        self._configuration = configuration
        for name in configuration.unmodelled:
            active.host.unchecked(f"memory was counted without the allocator's setting `{name}`")
        return configuration

    def charge(self, owner: Any, gpu: Gpu, size: int, origin: Origin, part: Part) -> Charge:
        """Allocate for as long as the owner lives, or raise `OutOfMemoryError`."""
        with self.lock:
            charge = self._open(owner, gpu, size, origin, part)
            self._allocate(charge)
            return charge

    def charge_later(
        self, owner: Any, gpu: Gpu, size: int, origin: Origin, part: Part, heir_of: Charge | None = None
    ) -> Charge:
        """Like `charge`, at the next entry. It can be cancelled until then, and inherits if the other has died."""
        with self.lock:
            charge = self._open(owner, gpu, size, origin, part)
            self.undecided = charge, heir_of
            return charge

    def cancel(self, charge: Charge) -> None:
        with self.lock:
            if self.undecided and self.undecided[0] is charge:
                self.undecided = None
            self.settle()
            self._free(charge)

    def settle(self) -> None:
        """Bring the allocators up to date."""
        with self.lock:
            if self.undecided:
                (charge, earlier), self.undecided = self.undecided, None
                if earlier is not None and earlier() is None and earlier.requested == charge.requested:
                    self._free(earlier)
                self._allocate(charge)
            while self._dead:
                self._free(self._dead.popleft())

    def _open(self, owner: Any, gpu: Gpu, size: int, origin: Origin, part: Part) -> Charge:
        self.settle()
        charge = Charge(owner, self._dead.append)
        charge.gpu, charge.requested, charge.origin, charge.part = gpu, size, origin, part
        charge.block, charge.size, charge.born, charge.stack = None, 0, 0, self.history.stack()
        charge.link, charge.is_state = getattr(owner, "_miscast_link", None), False
        return charge

    def _allocate(self, charge: Charge) -> None:
        gpu = charge.gpu
        if not charge.requested:
            return
        block = gpu.allocator.allocate(charge.requested, gpu.has_overflowed)
        if block is None:
            self._overflow(charge)
            block = gpu.allocator.allocate(charge.requested, regardless=True)
        assert block is not None
        self.clock += 1
        if charge.origin.layer and charge.origin.phase == "backward":
            self.has_recomputed = True
        charge.block, charge.size, charge.born = block, block.size, self.clock
        self.history.add(gpu.index, "alloc", block.address, charge.requested, charge.stack)
        if gpu.add(charge):
            self.on_peak(gpu)

    def _overflow(self, charge: Charge) -> None:
        gpu = charge.gpu
        self.history.add(gpu.index, "oom", gpu.free, charge.requested, charge.stack)
        error = gpu.refusal(charge.requested)
        try:
            if not self.may_go_on(charge, error):
                raise error
        finally:
            del error  # its traceback leads back here, and the cycle would keep the program's tensors alive
        gpu.has_overflowed = True

    def _free(self, charge: Charge) -> None:
        if (block := charge.block) is not None:
            charge.block = None
            if charge.origin.is_in_eval and is_in_backward():
                self.trained_in_eval.add(charge.origin)
            for action in ("free_requested", "free_completed") if self.history.is_on else ():
                self.history.add(charge.gpu.index, action, block.address, charge.requested, charge.stack)
            charge.gpu.remove(charge)
            charge.gpu.allocator.free(block)


def parts_of(charges: Iterable[Charge]) -> Parts:
    sizes: Counter[str] = Counter()
    for charge in charges:
        sizes[charge.part] += charge.size
    return Parts(**sizes)


def _cuda_size(size: int) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size > unit:
            return f"{size / unit:.2f} {name}"
    return f"{size} bytes"
