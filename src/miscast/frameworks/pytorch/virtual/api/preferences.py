"""Settings that choose among CUDA's kernels. The virtual GPU has one of each, so they are only remembered."""

from typing import Any

import torch

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.calls import nothing
from miscast.model.sizes import KIB, MIB


def install(patches: Patches) -> None:
    def remember(setter: str, getter: str, value: Any) -> None:
        held = [value]
        patches.set(torch._C, setter, lambda value, *_: held.__setitem__(0, value))
        patches.set(torch._C, getter, lambda: held[0])

    remember("_set_linalg_preferred_backend", "_get_linalg_preferred_backend", torch._C._LinalgBackend.Default)
    remember("_set_blas_preferred_backend", "_get_blas_preferred_backend", torch._C._BlasBackend.Cublas)
    remember("_cuda_setCublasWorkspaceSize", "_cuda_getCublasWorkspaceSize", 8 * MIB + 128 * KIB)
    remember("_cuda_setCublasLtWorkspaceSize", "_cuda_getCublasLtWorkspaceSize", MIB)
    remember("_cuda_set_cudnn_benchmark_limit", "_cuda_get_cudnn_benchmark_limit", 10)
    remember("_cuda_cudaCachingAllocator_enable", "_cuda_cudaCachingAllocator_is_enabled", True)
    remember("_cuda_record_untuned_enable", "_cuda_record_untuned_is_enabled", False)
    remember("_cuda_tunableop_enable", "_cuda_tunableop_is_enabled", False)
    remember("_cuda_tunableop_tuning_enable", "_cuda_tunableop_tuning_is_enabled", True)
    for name, value in _OF_TUNING.items():
        remember(f"_cuda_tunableop_set_{name}", f"_cuda_tunableop_get_{name}", value)
    patches.set_all(
        torch._C,
        _cuda_tunableop_get_results=tuple,
        _cuda_tunableop_get_validators=tuple,
        _cuda_tunableop_read_file=lambda name: False,
        _cuda_tunableop_set_numerical_check_tolerances=nothing,
        _cuda_tunableop_write_file=lambda name: False,
    )


_OF_TUNING = {"max_tuning_duration": 30, "max_tuning_iterations": 100, "rotating_buffer_size": 40 * MIB, "filename": ""}
