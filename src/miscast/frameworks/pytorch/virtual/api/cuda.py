"""`torch.cuda`, answered by the virtual device.

We stand in for the C bindings underneath, so PyTorch's own Python code still parses arguments, initialises lazily and
words the errors, in the CPU build and in the CUDA build alike.
"""

import logging
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.calls import Function
from miscast.frameworks.pytorch.virtual.device import devices, generators
from miscast.frameworks.pytorch.virtual.device.memory import TOTAL_BYTES, free_and_total

_CUDA_VERSION = (12, 8)
_CUDNN_VERSION = 91002
_SENSORS = ("utilization", "memory_usage", "temperature", "power_draw", "clock_rate")


@dataclass(frozen=True)
class DeviceProperties:
    """A card of compute capability 8.0, the oldest that has bfloat16 and TF32."""

    uuid: str
    pci_bus_id: int
    name: str = "Virtual GPU"
    major: int = 8
    minor: int = 0
    total_memory: int = TOTAL_BYTES
    multi_processor_count: int = 108
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    max_threads_per_block: int = 1024
    max_threads_per_multi_processor: int = 2048
    regs_per_multiprocessor: int = 65536
    warp_size: int = 32
    gcnArchName: str = "Virtual GPU"
    L2_cache_size: int = 40 * 2**20
    clock_rate: int = 1_410_000
    memory_clock_rate: int = 1_593_000
    memory_bus_width: int = 5120
    shared_memory_per_block: int = 49152
    shared_memory_per_block_optin: int = 166912
    shared_memory_per_multiprocessor: int = 167936
    pci_device_id: int = 0
    pci_domain_id: int = 0


def install(patches: Patches) -> None:
    patches.set_all(
        torch._C,
        _cuda_init=_initialise,
        _cuda_getDeviceCount=devices.count,
        _cuda_getDevice=lambda: devices.current.index,
        _cuda_setDevice=_set_device,
        _cuda_exchangeDevice=devices.exchange,
        _cuda_maybeExchangeDevice=_maybe_exchange,
        _cuda_isInBadFork=lambda: devices.driver.in_bad_fork,
        _cuda_hasPrimaryContext=lambda index: torch.cuda.is_initialized(),  # type: ignore[no-untyped-call]
        _cuda_canDeviceAccessPeer=lambda index, peer: index != peer,
        _cuda_getArchFlags=lambda: "sm_80",
        _cuda_synchronize=_nothing,
        _cuda_sleep=_nothing,
        _cuda_ipc_collect=_nothing,
        _cuda_clearCublasWorkspaces=_nothing,
        _cuda_set_sync_debug_mode=_nothing,
        _cuda_get_sync_debug_mode=lambda: 0,
        _cuda_set_cudnn_benchmark_limit=_nothing,
        _cuda_get_cudnn_benchmark_limit=lambda: 10,
        _cuda_getCurrentBlasHandle=lambda: 0,
    )
    patches.set_all(
        torch.cuda,
        _initialized=False,
        _cached_device_count=None,
        _queued_calls=[],
        _lazy_seed_tracker=torch._utils._LazySeedTracker(),  # type: ignore[no-untyped-call]
        _cudart=_runtime_library(),
        _is_in_bad_fork=lambda: devices.driver.in_bad_fork,
        _device_count_nvml=devices.count,
        _exchange_device=devices.exchange,
        _maybe_exchange_device=_maybe_exchange,
        _get_device_properties=_properties,
        default_generators=(),
        **dict.fromkeys(_SENSORS, lambda device=None: 0),
    )
    patches.set(torch.cuda.nvtx, "_nvtx", _Markers())
    patches.wrap(torch.autograd.profiler.profile, "__init__", _profile_on_cpu)
    patches.set_all(torch.autograd.profiler.emit_nvtx, __enter__=lambda context: context, __exit__=_nothing)
    patches.set_all(torch.backends.cuda.cuFFTPlanCache, size=0, max_size=4096, clear=_nothing)
    _install_build_facts(patches)


def hide(patches: Patches) -> None:
    """Make this a build without CUDA, as on a Mac."""
    patches.remove(torch._C, "_cuda_getDeviceCount")
    patches.set_all(torch.cuda, _initialized=False, _is_in_bad_fork=lambda: False)
    patches.set(torch.backends.cuda, "is_built", lambda: False)
    patches.set(torch.version, "cuda", None)
    patches.set_all(_cudnn_module(), is_available=lambda: False, version=lambda: None)


def _install_build_facts(patches: Patches) -> None:
    """Libraries take it that an available GPU implies a CUDA build, and parse its version numbers."""
    if torch.version.cuda is None:
        major, minor = _CUDA_VERSION
        patches.set(torch.version, "cuda", f"{major}.{minor}")
        # PyTorch would then complain that Triton, which comes with CUDA builds, is missing.
        patches.set(logging.getLogger("torch.utils.flop_counter"), "disabled", True)
        patches.set(torch._C, "_cuda_getCompiledVersion", lambda: major * 1000 + minor * 10)
        # `torch.compiler.reset` imports these two from any build that says it has CUDA.
        patches.set_all(torch._C, _cuda_CUDAAllocator_AllocatorState=object, _set_cached_tensors_enabled=_nothing)
        patches.set(torch._C, "_nccl_version", lambda: 2 << 32 | 27 << 16 | 5)
        patches.set(torch._C, "_nccl_version_suffix", lambda: b"")
    patches.set(torch.backends.cuda, "is_built", lambda: True)
    patches.set_all(_cudnn_module(), is_available=lambda: True, version=lambda: _CUDNN_VERSION, _init=lambda: True)
    patches.set(torch, "_use_cudnn_rnn_flatten_weight", lambda: False)


def _cudnn_module() -> Any:
    """`torch.backends.cudnn` is a proxy for this module."""
    return torch.backends.cudnn.m  # type: ignore[attr-defined]


def _initialise() -> None:
    devices.initialise()
    names = (f"cuda:{index}" for index in range(devices.count()))
    torch.cuda.default_generators = tuple(map(generators.DefaultGenerator, names))  # type: ignore[assignment]


def _set_device(index: int) -> None:
    devices.exchange(index)


def _maybe_exchange(index: int) -> int:
    """Dynamo keeps a table of these functions, and refuses to trace anything if two of them are the same object."""
    return devices.exchange(index)


def _properties(index: int) -> DeviceProperties:
    return DeviceProperties(uuid=f"00000000-0000-0000-0000-{index:012x}", pci_bus_id=index)


def _profile_on_cpu(original: Function, profile: Any, *args: Any, **options: Any) -> None:
    """The work is done there, and the profiler would ask the real driver for an event around each operator."""
    if options.pop("use_cuda", False) or options.get("use_device") == "cuda":
        options |= {"use_device": None, "use_cpu": True}
    original(profile, *args, **options)


def _nothing(*args: object) -> None:
    return None


def _runtime_library() -> SimpleNamespace:
    succeeding = ("cudaProfilerStart", "cudaProfilerStop", "cudaHostRegister", "cudaHostUnregister")
    return SimpleNamespace(
        cudaError=SimpleNamespace(success=0), cudaMemGetInfo=free_and_total, **dict.fromkeys(succeeding, lambda *_: 0)
    )


class _Markers:
    """NVTX ranges only annotate a profiler's timeline."""

    def __getattr__(self, name: str) -> Any:
        return lambda *args: 0
