"""`torch.accelerator`, and the bare index that means "the accelerator" wherever a device is expected."""

import torch

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import machine
from miscast.frameworks.pytorch.virtual.device import devices


def install(patches: Patches) -> None:
    accelerator = devices.parse(machine.virtual)
    patches.set_all(
        torch._C,
        _get_accelerator=lambda check=False: accelerator,
        _accelerator_getAccelerator=lambda: accelerator,
        _accelerator_getDeviceIndex=_current_index,
        _accelerator_setDeviceIndex=_set_index,
        _accelerator_exchangeDevice=devices.exchange,
        _accelerator_maybeExchangeDevice=devices.exchange,
        _accelerator_synchronizeDevice=lambda index: None,
        _accelerator_getDeviceCapability=_capability,
    )
    torch.get_device_module.cache_clear()
    patches.on_undo(torch.get_device_module.cache_clear)


def _current_index() -> int:
    devices.resolve(machine.virtual)
    return devices.current.index


def _set_index(index: int) -> None:
    devices.exchange(index)


def _capability(index: int) -> dict[str, set[torch.dtype]]:
    dtypes = {value for value in vars(torch).values() if isinstance(value, torch.dtype)}
    return {"supported_dtypes": dtypes - {torch.float64, torch.complex128} if machine.virtual == "mps" else dtypes}
