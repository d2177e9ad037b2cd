"""Says what goes unseen when the virtual GPU runs compiled code eagerly."""

from functools import wraps
from typing import Any

import torch

from miscast.frameworks.common import active
from miscast.frameworks.pytorch.core import modestack
from miscast.frameworks.pytorch.intercept import dynamo

_NO_BACKEND = "`torch.compile` ran eagerly, so its backend was not tried."
_OVERWRITES = (
    "`torch.compile` with CUDA graphs overwrites its outputs in a later call, which the virtual GPU does not; "
    "clone any output that you keep"
)


def disclosed(context: Any, compiled: Any) -> Any:
    is_told = False

    @wraps(compiled)
    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_told
        result = compiled(*args, **kwargs)
        if not is_told and modestack.is_on() and _would_compile_for_the_gpu():
            is_told = True
            active.host.disclose(_NO_BACKEND)
            if _uses_cuda_graphs(context):
                active.host.unchecked(_OVERWRITES)
        return result

    return dynamo.as_compiled(call)


def _would_compile_for_the_gpu() -> bool:
    """Not in a program that has kept to the CPU."""
    return torch.cuda.is_initialized() and not dynamo.is_disabled()  # type: ignore[no-untyped-call]


def _uses_cuda_graphs(context: Any) -> bool:
    """Inductor's settings are those of the mode, the options and its global configuration together."""
    backend = getattr(context, "callback", None)
    while inner := getattr(backend, "_torchdynamo_orig_backend", None):
        backend = inner
    settings = getattr(context, "compiler_config", None) or {}
    return bool(settings.get("triton.cudagraphs")) or getattr(backend, "compiler_name", None) == "cudagraphs"
