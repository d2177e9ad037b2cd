"""Tensors read from safetensors files. The reader is native code, so we read on the CPU and move the result."""

import sys
from types import ModuleType
from typing import Any, Self

from torch import Tensor

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.dry.disclosure import Disclosure
from miscast.frameworks.pytorch.virtual.device.devices import Devices, is_gpu
from miscast.model.origins import How

_PYTORCH_NAMES = ("pt", "torch", "pytorch")


def install(patches: Patches, devices: Devices | None, disclosure: Disclosure | None) -> None:
    patches.set_all(_Reader, devices=devices, disclosure=disclosure)
    patches.when_imported("safetensors", lambda package: _patch(patches, package))


def _patch(patches: Patches, package: ModuleType) -> None:
    from miscast.frameworks.pytorch.virtual.libraries import dry_safetensors

    real_open = package.safe_open

    class safe_open(_Reader):
        def __init__(self, filename: Any, framework: str, device: Any = "cpu", **options: Any) -> None:
            target = None
            if framework in _PYTORCH_NAMES and self.devices and isinstance(device, str | int):
                target = self.devices.resolve(device)
            is_virtual = is_gpu(target)
            file = real_open(filename, framework, "cpu" if is_virtual else device, **options)
            if self.disclosure and framework in _PYTORCH_NAMES:
                file = dry_safetensors.DryFile(file, self.disclosure)
            super().__init__(file, target if is_virtual else None)

    def patch_torch_module(module: ModuleType) -> None:
        if module.safe_open is real_open:
            patches.set(module, "safe_open", safe_open)
        else:
            patches.on_undo(lambda: setattr(module, "safe_open", real_open))
        if _Reader.disclosure:
            dry_safetensors.patch_torch_module(patches, module)
        patches.wrap(module, "load", lambda original, *args, **kwargs: _loaded(original(*args, **kwargs), None))

    patches.set(package, "safe_open", safe_open)
    if "safetensors.torch" in sys.modules and not hasattr(sys.modules["safetensors.torch"], "load"):
        return  # that module is importing PyTorch just now, and takes our `safe_open` on its next line
    patches.when_imported("safetensors.torch", patch_torch_module)


class _Reader:
    """An open file, or a slice of one."""

    devices: Devices | None = None  # those of the run, since a library keeps the `safe_open` of an earlier one
    disclosure: Disclosure | None = None  # in a dry run

    def __init__(self, source: Any, virtual_device: str | None) -> None:
        self._source, self._virtual_device = source, virtual_device

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_source"), name)

    def __enter__(self) -> Self:
        self._source.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._source.__exit__(*error)

    def __getitem__(self, index: Any) -> Any:
        return _loaded(self._source[index], self._virtual_device)

    def get_tensor(self, name: str) -> Any:
        return _loaded(self._source.get_tensor(name), self._virtual_device)

    def get_tensors(self) -> Any:
        return _loaded(self._source.get_tensors(), self._virtual_device)

    def get_slice(self, name: str) -> "_Reader":
        return _Reader(self._source.get_slice(name), self._virtual_device)


def _loaded(value: Any, virtual_device: str | None) -> Any:
    if isinstance(value, dict):
        return {name: _loaded(tensor, virtual_device) for name, tensor in value.items()}
    if isinstance(value, Tensor):
        if virtual_device:
            value = value.to(virtual_device)
        tags.record(value, How.LOADED, "load", tags.device_of(value) or "cpu")
    return value
