"""Everything that a program asks of a GPU without passing through the function mode."""

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import machine
from miscast.frameworks.pytorch.virtual import unsupported
from miscast.frameworks.pytorch.virtual.api import accelerator, cuda, legacy_types, mps, storages, streams
from miscast.frameworks.pytorch.virtual.device import devices, generators, memory
from miscast.frameworks.pytorch.virtual.distributed import data_parallel, groups


def install(patches: Patches) -> None:
    for part in (devices, accelerator, generators, memory, storages, streams, unsupported):
        part.install(patches)
    if machine.virtual == "cuda":
        mps.hide(patches)
        for part in (cuda, data_parallel, groups, legacy_types):
            part.install(patches)
    else:
        cuda.hide(patches)
        mps.install(patches)
