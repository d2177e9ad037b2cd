"""Memory that costs nothing until it is written, and reads as zeros. Each mapping has an address of its own."""

import mmap
import sys
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.pytorch.core.tags import TensorBase, unseen

_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
_OPTIONS: dict[str, Any] = {} if sys.platform == "win32" else {"flags": mmap.MAP_PRIVATE | _NO_RESERVE}
_from_buffer = torch._C._VariableFunctions.frombuffer  # ours of that name would tag the result as the CPU's


def flat(nbytes: int, dtype: torch.dtype) -> Tensor:
    try:
        memory = mmap.mmap(-1, nbytes, **_OPTIONS)
    except (OSError, OverflowError):  # no bytes, or more than there are addresses, which PyTorch then says
        return torch.empty(nbytes // dtype.itemsize, dtype=dtype, device="cpu")
    return _from_buffer(memory, dtype=dtype)


def storage(nbytes: int) -> Any:
    with unseen():
        return TensorBase.untyped_storage(flat(nbytes, torch.uint8))


def storage_of_file(path: str, nbytes: int) -> Any:
    """A private copy, read only where it is touched."""
    with open(path, "rb") as file, unseen():
        memory = mmap.mmap(file.fileno(), nbytes, **_OPTIONS or {"access": mmap.ACCESS_COPY})
        return TensorBase.untyped_storage(_from_buffer(memory, dtype=torch.uint8))
