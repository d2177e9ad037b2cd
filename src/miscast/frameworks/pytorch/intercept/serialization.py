"""`torch.save`, `torch.load` and pickle: a file keeps the virtual device, and a loaded tensor knows its line."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.common.lineage import link
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.core.backend import Backend
from miscast.frameworks.pytorch.core.calls import Function
from miscast.frameworks.pytorch.dry.disclosure import Disclosure
from miscast.frameworks.pytorch.virtual.api import storages
from miscast.frameworks.pytorch.virtual.backend import VirtualBackend
from miscast.frameworks.pytorch.virtual.io import checkpoints, exported_files, script_files
from miscast.frameworks.pytorch.virtual.libraries import safetensors_files
from miscast.model.origins import How
from miscast.source.sites import here_with_callers


def install(patches: Patches, backend: Backend, disclosure: Disclosure | None) -> None:
    """Serves real devices too, for the sake of origins. A dry run gives its disclosure."""
    patches.wrap(torch.serialization, "_get_restore_location", _recording_restorer)
    # The functions that rebuild a tensor are named in files, so they stay as they are. Each ends by calling this one.
    patches.wrap(torch._utils, "_restore_device_fake_mode", partial(_note_dtype, backend))
    devices = backend.devices if isinstance(backend, VirtualBackend) else None
    if devices:
        checkpoints.install(patches, devices.kind)
        patches.when_imported("torch._export.serde.serialize", partial(exported_files.install, patches, devices.kind))
    script_files.install(patches, devices)
    safetensors_files.install(patches, devices, disclosure)
    if disclosure is not None:
        from miscast.frameworks.pytorch.virtual.io import dry_checkpoints

        dry_checkpoints.install(patches, disclosure)


def _recording_restorer(original: Function, map_location: Any) -> Callable[[Any, str], Any]:
    restore, site = original(map_location), here_with_callers()

    def restore_and_record(storage: Any, location: str) -> Any:
        restored = restore(storage, location)
        if torch.is_storage(restored):
            storages.set_link(restored, link(How.LOADED, "load", site, torch.uint8, storages.device_of(restored)))
        return restored

    return restore_and_record


def _note_dtype(backend: Backend, original: Function, tensor: Tensor) -> Any:
    """A storage is restored as bytes. Only the tensor that is built on it knows the dtype."""
    chain = tags.link_of(tensor)
    if chain is not None and chain.how is How.LOADED:
        dtype = tags.dtype_of(tensor)
        tags.set_link(tensor, link(How.LOADED, chain.operation, chain.place, dtype, chain.device))
        backend.require_supported(dtype, chain.device)
    return original(tensor)
