"""Before PyTorch 2.10, the collector empties a storage's attributes once only a cycle holds its Python object.

Its tensors may still live, and `torch.save` leaves such a cycle. So a storage with a record of ours is kept from it.
"""

import ctypes
from typing import Any

import torch

from miscast.frameworks.common.patches import Patches

_untrack = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_GC_UnTrack", ctypes.pythonapi))


def install(patches: Patches) -> None:
    patches.set(torch.UntypedStorage, "__setattr__", _set_for_good)


def _set_for_good(storage: Any, name: str, value: Any) -> None:
    _untrack(storage)
    object.__setattr__(storage, name, value)
