"""`torch.mps` and `torch.backends.mps`, answered by the virtual device or hidden from the program."""

import torch

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.calls import nothing
from miscast.frameworks.pytorch.virtual.device import generators
from miscast.frameworks.pytorch.virtual.device.profiles import DeviceProfile

_MACOS_VERSION = (15, 0)


def install(patches: Patches, profile: DeviceProfile) -> None:
    _set_presence(patches, True)
    patches.set(torch.mps, "_default_mps_generator", generators.defaults_for(["mps:0"])[0])
    patches.set_all(
        torch._C,
        _mps_is_on_macos_or_newer=lambda major, minor: (major, minor) <= _MACOS_VERSION,
        _mps_get_name=lambda: profile.name,
        _mps_get_core_count=lambda: profile.properties["core_count"],
        _mps_deviceSynchronize=nothing,
        _mps_profilerStartTrace=nothing,
        _mps_profilerStopTrace=nothing,
    )


def hide(patches: Patches) -> None:
    """A Mac's own GPU would draw the program away from the virtual CUDA device."""
    _set_presence(patches, False)


def _set_presence(patches: Patches, present: bool) -> None:
    patches.on_undo(_forget_answers)
    patches.set_all(torch._C, _has_mps=present, _mps_is_available=lambda: present)
    _forget_answers()


def _forget_answers() -> None:
    for function in vars(torch.backends.mps).values():
        if hasattr(function, "cache_clear"):
            function.cache_clear()
