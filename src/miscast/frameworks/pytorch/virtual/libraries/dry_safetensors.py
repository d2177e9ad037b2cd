"""Safetensors files in a dry run. A large tensor is not read, and is written as an empty one with its shape noted."""

import json
import math
from functools import partial
from types import ModuleType
from typing import Any, Self

import torch
from torch import Tensor

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.calls import Function
from miscast.frameworks.pytorch.core.tags import unseen
from miscast.frameworks.pytorch.core.values import HOLLOW, KNOWN, set_state, state_of
from miscast.frameworks.pytorch.dry import layouts, limits, stand_ins
from miscast.frameworks.pytorch.dry.disclosure import Disclosure

KEY = "made_up_values"  # in the file's metadata

Notes = dict[str, tuple[int, list[int]]]
"""The state and the true shape of each tensor whose values are not known."""


def patch_torch_module(patches: Patches, module: ModuleType) -> None:
    patches.wrap(module, "save_file", partial(_save, module, 1))
    patches.wrap(module, "save", partial(_save, module, 0))
    patches.wrap(module, "load", _load)


def _save(module: Any, metadata_at: int, original: Function, /, tensors: Any, *args: Any, **kwargs: Any) -> Any:
    if not _can_be_saved(module, tensors):
        return original(tensors, *args, **kwargs)  # which says why, before it reads anything
    states = {name: HOLLOW if limits.is_large(each) else state_of(each) for name, each in tensors.items()}
    notes: Notes = {name: (state, list(tensors[name].shape)) for name, state in states.items() if state}
    if not notes:
        return original(tensors, *args, **kwargs)
    metadata = args[metadata_at] if len(args) > metadata_at else kwargs.pop("metadata", None)
    with unseen():
        emptied = {name: torch.empty(0, dtype=tensors[name].dtype) for name in notes if states[name] == HOLLOW}
    metadata = {**(metadata or {}), KEY: json.dumps(notes)}
    return original({**tensors, **emptied}, *args[:metadata_at], metadata=metadata, **kwargs)


def _can_be_saved(module: Any, tensors: Any) -> bool:
    return (
        isinstance(tensors, dict)
        and all(isinstance(each, Tensor) and each.layout is torch.strided for each in tensors.values())
        and all(each.is_contiguous() and not each.is_meta for each in tensors.values())
        and all(len(names) == 1 for names in module._find_shared_tensors(tensors))
    )


def _load(original: Function, data: bytes) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = original(data)
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    for name, (state, shape) in _notes_in(header.get("__metadata__")).items():
        tensors[name] = _hollow(shape, tensors[name].dtype) if state == HOLLOW else tensors[name]
        set_state(tensors[name], state)
    return tensors


def _notes_in(metadata: dict[str, str] | None) -> Notes:
    return dict(json.loads((metadata or {}).get(KEY, "{}")))


def _hollow(shape: list[int], dtype: torch.dtype) -> Tensor:
    with unseen():
        return stand_ins.blank(layouts.dense(tuple(shape), dtype), HOLLOW)


class DryFile:
    """Stands for a file that the library has opened for PyTorch."""

    def __init__(self, file: Any, disclosure: Disclosure) -> None:
        self._file, self._disclosure = file, disclosure
        self._notes = _notes_in(file.metadata())

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_file"), name)

    def __enter__(self) -> Self:
        self._file.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._file.__exit__(*error)

    def metadata(self) -> dict[str, str] | None:
        metadata: dict[str, str] | None = self._file.metadata()
        return ({key: text for key, text in metadata.items() if key != KEY} or None) if metadata else metadata

    def shape_of(self, name: str) -> list[int]:
        return self._notes[name][1] if name in self._notes else list(self._file.get_slice(name).get_shape())

    def get_tensor(self, name: str) -> Tensor:
        from safetensors.torch import _TYPES

        shape, dtype = self.shape_of(name), _TYPES.get(self._file.get_slice(name).get_dtype())
        state = self._notes[name][0] if name in self._notes else KNOWN
        if dtype is not None and (state == HOLLOW or math.prod(shape) > limits.of(dtype)):
            self._disclosure.values_are_made_up()
            return _hollow(shape, dtype)
        tensor: Tensor = self._file.get_tensor(name)
        set_state(tensor, state)
        return tensor

    def get_tensors(self) -> dict[str, Tensor]:
        return {name: self.get_tensor(name) for name in self._file.offset_keys()}

    def get_slice(self, name: str) -> "_Slice":
        return _Slice(self, name, self._file.get_slice(name).get_dtype())


class _Slice:
    def __init__(self, file: DryFile, name: str, dtype: str) -> None:
        self._file, self._name, self._dtype = file, name, dtype

    def get_shape(self) -> list[int]:
        return self._file.shape_of(self._name)

    def get_dtype(self) -> str:
        return self._dtype

    def __getitem__(self, index: Any) -> Tensor:
        with unseen():
            return self._file.get_tensor(self._name)[index]
