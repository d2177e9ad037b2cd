"""What a run's devices are. The adapter makes one backend for the run, and hands it to the hooks that it installs."""

from typing import Any, Literal

import torch
from torch import Tensor

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.core.calls import Args, Function, Kwargs, tensors_in
from miscast.frameworks.pytorch.core.dispatch import Layer
from miscast.frameworks.pytorch.core.observer import Observer

Kind = Literal["cuda", "mps"]
Outcome = tuple[Any, list[str | None]]
"""A call's result, and the device of each tensor in it."""


class Backend:
    """The machine's real devices, where PyTorch does all the work. `VirtualBackend` overrides each answer."""

    virtual: Kind | None = None
    has_skipped_compiling = False  # the program called `torch.compile`, and runs eagerly

    def __init__(self) -> None:
        self.layer = Layer()

    def install(self, patches: Patches, observer: Observer) -> None:
        tags.install(patches, self.virtual is not None)

    def require_supported(self, dtype: torch.dtype, device: str | None) -> None:
        """Raise if the device cannot hold a tensor of the dtype."""

    def call(self, name: str, func: Function, args: Args, kwargs: Kwargs, operands: list[Tensor]) -> Outcome:
        """The slow path: check the operands, compute, and say where the results are."""
        result = func(*args, **kwargs)
        return result, [tags.real_device_of(output) for output in tensors_in((result,))]
