"""Which virtual devices there are, and which one a `device=` argument means."""

import os
import threading
from typing import Any

import torch

from miscast.frameworks.common import active
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import machine

_CUDA_ERROR_ADVICE = (
    "CUDA kernel errors might be asynchronously reported at some other API call, so the stacktrace below might be "
    "incorrect.\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1\n"
)
_CUDA_NAMES = tuple(f"cuda:{index}" for index in range(128))
_CURRENT = ""


class _Current(threading.local):
    index = 0


class _Driver:
    """What the CUDA driver would remember about this process."""

    count: int | None = None  # fixed at initialisation; until then the program may change CUDA_VISIBLE_DEVICES
    in_bad_fork = False


class _DefaultType:
    """Where `set_default_tensor_type` sends new tensors. Unlike the default device, it holds for every thread."""

    device: str | None = None


current = _Current()
default_type = _DefaultType()
driver = _Driver()
_resolved: dict[object, str] = {}


def install(patches: Patches) -> None:
    _reset()
    patches.on_undo(_reset)


def resolve(device: object) -> str:
    """The plain name (`cpu`, `cuda:1`, `mps:0`, `meta`) of a device that is about to be used.

    As on hardware, this initialises CUDA, and raises for a device that the machine lacks.
    """
    try:
        return _resolved[device] or _CUDA_NAMES[current.index]
    except (KeyError, TypeError):
        pass  # outside the handler, so that PyTorch's error is not chained to ours
    name = _resolved[device] = _first_use(parse(device))
    return name or _CUDA_NAMES[current.index]


def is_virtual(name: str | None) -> bool:
    return name is not None and machine.virtual is not None and name.startswith(machine.virtual)


def parse(device: Any) -> torch.device:
    """`torch.device(device)`, where a bare index means the virtual accelerator. The device need not exist."""
    with torch._C.DisableTorchFunction():
        if isinstance(device, str | bytes | torch.device) or not hasattr(device, "__index__"):
            return torch.device(device)
        return torch.device(machine.virtual or "cuda", device)


def count() -> int:
    """How many virtual CUDA devices the program can see.

    CUDA_VISIBLE_DEVICES is written for the machine that the program is meant for, so the GPUs it names all exist.
    """
    if driver.count is not None:
        return driver.count
    visible = len(torch.cuda._parse_visible_devices())
    if not visible:
        active.host.notice("CUDA_VISIBLE_DEVICES hides every GPU, so the program cannot use the virtual one")
    return min(visible, machine.gpus)


def initialise() -> None:
    driver.count = count() or None
    if driver.count is None:
        raise RuntimeError("No CUDA GPUs are available")


def exchange(index: int) -> int:
    """Make a device this thread's current one, and return the one before. A negative index changes nothing."""
    if index < 0:
        return -1
    resolve(index)
    previous, current.index = current.index, index
    return previous


def cuda_error(problem: str) -> RuntimeError:
    return torch.AcceleratorError(f"CUDA error: {problem}\n{_CUDA_ERROR_ADVICE}")


def _first_use(device: torch.device) -> str:
    if device.type == "cuda":
        torch.cuda.init()  # type: ignore[no-untyped-call]
        if device.index is None:
            return _CURRENT
        if device.index >= count():
            raise cuda_error("invalid device ordinal\nGPU device may be out of range, do you have enough GPUs?")
    elif device.type == "mps":
        if machine.virtual != "mps":
            raise RuntimeError("PyTorch is not linked with support for mps devices")
        return "mps:0"
    return "cpu" if device.type == "cpu" else str(device)


def _reset() -> None:
    _resolved.clear()
    current.index, driver.count, driver.in_bad_fork = 0, None, False
    default_type.device = None


def _after_fork() -> None:
    if driver.count is not None:
        driver.in_bad_fork = True
        _resolved.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
