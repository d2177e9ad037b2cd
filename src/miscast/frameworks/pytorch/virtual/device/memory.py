"""Memory statistics of the virtual devices: the bytes of the storages that are alive when the program asks."""

import gc
import time
from collections import Counter
from typing import Any

import torch

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.virtual.api import storages
from miscast.frameworks.pytorch.virtual.device import devices

TOTAL_BYTES = 80 * 2**30

_BLOCK_BYTES = 512
_FREE_SECONDS = 2.0
_SHARE_OF_RUN = 0.02
_BYTE_COUNTS = ("allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes")
_OTHER_COUNTS = ("allocation", "segment", "active", "inactive_split", "inactive_split_bytes")
_TOTALS = ("num_alloc_retries", "num_ooms", "num_sync_all_streams", "num_device_alloc", "num_device_free")


class _Census:
    """Counting on every operation would slow every program, so we walk the heap for the few that ask."""

    def __init__(self) -> None:
        self.peaks: Counter[str] = Counter()
        self._live: Counter[str] = Counter()
        self._started, self._spent = time.monotonic(), 0.0

    def live_bytes(self, device: str) -> int:
        now = time.monotonic()
        if self._spent < _FREE_SECONDS + _SHARE_OF_RUN * (now - self._started):
            self._live.clear()
            kind = torch.UntypedStorage
            for storage in [found for found in gc.get_objects() if type(found) is kind]:
                if name := storages.virtual_device_of(storage):
                    self._live[name] += -(-storage.nbytes() // _BLOCK_BYTES) * _BLOCK_BYTES
            self.peaks |= self._live
            self._spent += time.monotonic() - now
        return self._live[device]


_census = _Census()


def install(patches: Patches) -> None:
    global _census
    _census = _Census()
    patches.set_all(
        torch._C,
        _accelerator_isAllocatorInitialized=lambda: True,
        _accelerator_getDeviceStats=_statistics,
        _accelerator_getMemoryInfo=free_and_total,
        _accelerator_resetPeakStats=_reset_peak,
        _accelerator_resetAccumulatedStats=_nothing,
        _accelerator_emptyCache=_nothing,
        _accelerator_emptyHostCache=_nothing,
        _mps_currentAllocatedMemory=lambda: _census.live_bytes("mps:0"),
        _mps_driverAllocatedMemory=lambda: _census.live_bytes("mps:0"),
        _mps_recommendedMaxMemory=lambda: TOTAL_BYTES,
        _mps_setMemoryFraction=_nothing,
        _mps_emptyCache=_nothing,
        _cuda_memoryStats=_statistics,
        _cuda_resetPeakMemoryStats=_reset_peak,
        _cuda_resetAccumulatedMemoryStats=_nothing,
        _cuda_hostMemoryStats=dict,
        _cuda_resetPeakHostMemoryStats=_nothing,
        _cuda_resetAccumulatedHostMemoryStats=_nothing,
        _cuda_emptyCache=_nothing,
        _host_emptyCache=_nothing,
        _cuda_getAllocatorBackend=lambda: "native",
        _cuda_cudaCachingAllocator_set_allocator_settings=_nothing,
        _cuda_record_memory_history=_nothing,
        _cuda_record_memory_history_legacy=_nothing,
        _cuda_attach_out_of_memory_observer=_nothing,
        _cuda_memorySnapshot=lambda *_: {"segments": [], "device_traces": []},
    )
    fractions: dict[int, float] = {}
    patches.set(torch._C, "_cuda_setMemoryFraction", lambda fraction, index: fractions.update({index: fraction}))
    patches.set(torch._C, "_cuda_getMemoryFraction", lambda index: fractions.get(index, 1.0))
    patches.set(torch.cuda, "device_memory_used", lambda device=None: torch.cuda.memory_allocated(device))


def free_and_total(index: int) -> tuple[int, int]:
    return max(TOTAL_BYTES - _census.live_bytes(devices.resolve(index)), 0), TOTAL_BYTES


def _statistics(index: int) -> dict[str, Any]:
    device = devices.resolve(index)
    live, peak = _census.live_bytes(device), _census.peaks[device]
    used = {"current": live, "peak": peak, "allocated": peak, "freed": peak - live}
    unused = dict.fromkeys(used, 0)
    return {
        **{name: {"all": used, "large_pool": used, "small_pool": unused} for name in _BYTE_COUNTS},
        **{name: {"all": unused, "large_pool": unused, "small_pool": unused} for name in _OTHER_COUNTS},
        **dict.fromkeys(("oversize_allocations", "oversize_segments"), unused),
        **dict.fromkeys(_TOTALS, 0),
        "max_split_size": -1,
    }


def _reset_peak(index: int) -> None:
    _census.peaks.pop(devices.resolve(index), None)


def _nothing(*args: object, **kwargs: object) -> None:
    return None
