"""Puts the hooks into PyTorch, and takes them out again."""

import warnings
from importlib.util import find_spec

import torch

from miscast.frameworks.common.active import serve
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.common.protocol import Host
from miscast.frameworks.pytorch import releases
from miscast.frameworks.pytorch.core import machine, ranks, tags
from miscast.frameworks.pytorch.diagnosis import hooks, unused_gpu
from miscast.frameworks.pytorch.intercept import dynamo, mode, serialization, sharing
from miscast.frameworks.pytorch.virtual import installation
from miscast.model.evidence import Evidence


class PyTorchAdapter:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._patches = Patches()

    def install(self) -> None:
        settings = self._host.settings
        serve(self._host)
        if notice := releases.notice_for(torch.__version__):
            self._host.notice(notice)
        has_real_gpu = settings.virtual in ("auto", "off") and _has_real_gpu()
        if settings.virtual == "auto":
            machine.virtual = None if has_real_gpu else "cuda"
        else:
            machine.virtual = None if settings.virtual == "off" else settings.virtual
        if not machine.virtual:
            self._patches = dynamo.TransparentPatches()
        machine.gpus = settings.gpus if machine.virtual == "cuda" else 0
        device = machine.virtual or ("cuda" if has_real_gpu else "cpu")
        self._host.describe_run({"torch": str(torch.__version__)}, device, machine.virtual is not None)
        if not (machine.virtual or settings.track):
            return
        tags.install(self._patches)
        if machine.virtual:
            installation.install(self._patches)
        serialization.install(self._patches)
        sharing.install(self._patches)
        hooks.install(self._patches)
        if settings.track and device != "cpu":
            unused_gpu.install(self._patches)
        if settings.recorded_calls is not None and find_spec("numpy"):  # digests are made with NumPy
            from miscast.frameworks.pytorch import results

            results.install(self._patches)
        mode.install(self._patches)

    def uninstall(self) -> None:
        self._patches.undo()
        machine.virtual = None

    def examine(self, error: BaseException) -> Evidence | None:
        return hooks.examine(error)

    def rank(self) -> int | None:
        return ranks.current()


def _has_real_gpu() -> bool:
    """Unlike `is_available`, this leaves the driver alone, so the program may still fork or choose its GPUs."""
    with warnings.catch_warnings(action="ignore"):
        return torch.cuda.device_count() > 0
