"""bitsandbytes on the virtual GPU. Its operators have kernels for the CPU, which is where the tensors really are."""

from functools import partial
from types import ModuleType
from typing import Any

import torch

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.core.calls import nothing
from miscast.frameworks.pytorch.virtual.api.unsupported import refuse_calls
from miscast.model.origins import How


def install(patches: Patches) -> None:
    # With no CUDA to describe, it loads its library for the CPU.
    patches.when_imported("bitsandbytes.cuda_specs", lambda module: patches.set(module, "get_cuda_specs", nothing))
    patches.when_imported("bitsandbytes.functional", partial(_serve_native_calls, patches))


def _serve_native_calls(patches: Patches, functional: ModuleType) -> None:
    patches.set_all(functional, get_paged=_paged, fill=_fill, prefetch_tensor=nothing)
    refuse_calls(patches, functional, "a CUDA kernel of bitsandbytes", "igemm", "batched_igemm", "elementwise_func")


def _fill(tensor: torch.Tensor, value: float, device: Any = None, prefetch: bool = True) -> None:
    tensor.fill_(value)


def _paged(*shape: int, dtype: torch.dtype = torch.float32, device: Any = None) -> torch.Tensor:
    """A paged optimizer's state. Either device may use it, and PyTorch's allocator does not count it."""
    with tags.unseen():
        state: Any = torch.zeros(shape, dtype=dtype)
    tags.record(state, How.MADE, "get_paged", None)
    state.is_paged, state.page_deviceid = True, getattr(device, "index", 0)
    return state  # type: ignore[no-any-return]
