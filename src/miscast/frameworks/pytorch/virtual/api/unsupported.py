"""What cannot be simulated. Each use is recorded as unchecked and raises, so that it never passes in silence."""

from typing import Any

import torch

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.calls import Function
from miscast.frameworks.pytorch.virtual.gaps import refuse

_CUDA_EXTENSION = "a CUDA extension"
_DIRECT_STORAGE = "GPUDirect Storage"
_OF_NCCL = ("all_gather", "all_reduce", "broadcast", "init_rank", "reduce", "reduce_scatter", "unique_id")
_RAW_MEMORY = "managing GPU memory directly"
_RUNTIME_KERNEL = "a GPU kernel compiled at run time"


def install(patches: Patches, kind: str) -> None:
    if kind == "mps":
        refuse_calls(patches, torch.mps, "a Metal shader", "compile_shader", "load_metallib")
        return
    refuse_calls(patches, torch.cuda, _RUNTIME_KERNEL, "_compile_kernel")
    refuse_calls(patches, torch.cuda.jiterator._JittedFunction, _RUNTIME_KERNEL, "__call__")
    for module in (torch.cuda, torch.cuda.memory):
        refuse_calls(patches, module, _RAW_MEMORY, "caching_allocator_alloc", "change_current_allocator")
    refuse_calls(patches, torch.cuda.CUDAPluggableAllocator, _RAW_MEMORY, "__init__")
    refuse_calls(patches, torch.cuda.nccl, "NCCL outside `torch.distributed`", *_OF_NCCL)
    refuse_calls(patches, torch.cuda.gds, _DIRECT_STORAGE, "gds_register_buffer", "gds_deregister_buffer")
    refuse_calls(patches, torch.cuda.gds.GdsFile, _DIRECT_STORAGE, "__init__")
    patches.set(torch.cuda.gds.GdsFile, "handle", None)  # which its destructor reads
    if hasattr(torch.cuda, "GreenContext"):  # from 2.10 on
        refuse_calls(patches, torch.cuda.GreenContext, "a green context", "create", "__init__")
    patches.set(torch.cuda.MemPool, "__new__", staticmethod(lambda *args, **kwargs: refuse(_RAW_MEMORY)))
    patches.when_imported("torch.utils.cpp_extension", lambda module: patches.wrap(module, "_jit_compile", _compile))


def refuse_calls(patches: Patches, owner: Any, what: str, *names: str) -> None:
    for name in names:
        if hasattr(owner, name):
            patches.wrap(owner, name, lambda *args, **kwargs: refuse(what))


def _compile(original: Function, name: str, sources: Any, *args: Any, **kwargs: Any) -> Any:
    paths = [sources] if isinstance(sources, str) else sources
    if kwargs.get("with_cuda") or any(str(path).endswith((".cu", ".cuh")) for path in paths):
        refuse(_CUDA_EXTENSION)
    return original(name, sources, *args, **kwargs)
