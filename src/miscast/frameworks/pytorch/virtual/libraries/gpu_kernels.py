"""Libraries that bring GPU kernels of their own, which cannot run on the virtual GPU."""

import os
from functools import partial
from types import ModuleType

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.virtual.api.unsupported import refuse_calls
from miscast.frameworks.pytorch.virtual.libraries import quantization

# Given a GPU, the `kernels` loader would swap layers for compiled extensions that it downloads.
_LOADER_SWITCH = "DISABLE_KERNEL_MAPPING"


def install(patches: Patches, kind: str) -> None:
    if _LOADER_SWITCH not in os.environ:
        os.environ[_LOADER_SWITCH] = "1"
        patches.on_undo(lambda: os.environ.pop(_LOADER_SWITCH, None))
    if kind == "cuda":
        quantization.install(patches)
        patches.when_imported("triton", partial(_refuse_launches, patches))


def _refuse_launches(patches: Patches, triton: ModuleType) -> None:
    for name in ("JITFunction", "Autotuner"):
        refuse_calls(patches, getattr(getattr(triton, "runtime", None), name, None), "a Triton kernel", "run")
