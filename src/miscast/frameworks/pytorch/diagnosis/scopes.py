"""Lists the user's variables that name a device or a dtype, or that have one."""

import re
import sys
from collections.abc import Iterator
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from miscast.frameworks.common import scopes
from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.diagnosis.facts import dtype_name
from miscast.frameworks.pytorch.diagnosis.holders import Models, file_of_class
from miscast.frameworks.pytorch.diagnosis.modules import parameters_of
from miscast.model.scopes import Scope, Variable
from miscast.source.frames import Frame, stored_attributes, stored_items


def scopes_of(frames: list[Frame], models: Models, files: set[str]) -> tuple[Scope, ...]:
    """The scopes of the running frames, of the user's objects that they reach, and the globals of `files`."""
    found = scopes.namespaces_of(frames)
    for module in list(sys.modules.values()):
        namespace = stored_attributes(module) if type(module) is ModuleType and _file_of(module) in files else None
        if namespace is not None:
            found.setdefault((_file_of(module), ""), namespace)
    objects = [value for frame in scopes.nearest_of_the_users(frames) for value in frame.variables.values()]
    objects += [part for root in models.roots for part in root.modules()]
    for kind, instance in {type(each): each for each in reversed(objects)}.items():
        if (home := file_of_class(kind)) is not None:
            found.setdefault((home, kind.__qualname__), {"self": instance})
    return scopes.scopes_of(found, lambda name, value: _describe(name, value, depth=2 if name == "self" else 1))


def _file_of(module: ModuleType) -> str:
    return str(vars(module).get("__file__"))


def _describe(name: str, value: Any, depth: int) -> Iterator[Variable]:
    kind = type(value)
    if issubclass(kind, Tensor):
        yield Variable(name, "tensor", tags.device_of(value), dtype_name(value.dtype))
    elif kind is torch.dtype:
        yield Variable(name, "dtype", dtype=dtype_name(value))
    elif (device := _device_named_by(name, value)) is not None:
        yield Variable(name, "device", device)
    elif issubclass(kind, Module) and "_parameters" in vars(value):
        yield from _describe_model(name, value, depth)
    elif items := stored_items(value):
        yield from _describe_collection(name, value, items)
    elif depth and kind is not FunctionType and (kind is not ModuleType or "config" in value.__name__):
        for attribute, inner in islice(stored_attributes(value).items(), scopes.MAX_VARIABLES):
            found = _describe(f"{name}.{attribute}", inner, depth - 1) if str(attribute).isidentifier() else ()
            yield from (each for each in found if name == "self" or each.kind in ("device", "dtype"))


def _describe_model(name: str, model: Module, depth: int) -> Iterator[Variable]:
    first = next(iter(parameters_of(model)), None)
    if first is not None:
        device = tags.device_of(first)
        yield Variable(name, "model", device, dtype_name(first.dtype))
        if isinstance(getattr(type(model), "device", None), property):
            yield Variable(f"{name}.device", "device", device)
    for attribute, inner in stored_attributes(model).items() if name.startswith("self") and depth else ():
        if attribute.isidentifier() and not attribute.startswith("_"):
            yield from _describe(f"{name}.{attribute}", inner, depth - 1)


def _describe_collection(name: str, value: Any, items: dict[Any, Any]) -> Iterator[Variable]:
    if isinstance(value, (list, tuple)):
        return
    tensors = [item for item in items.values() if issubclass(type(item), Tensor)]
    if tensors and hasattr(type(value), "to"):
        yield Variable(name, "movable batch", tags.device_of(tensors[0]))
    elif tensors:
        yield Variable(name, "batch" if len(tensors) == len(items) else "mixed batch", tags.device_of(tensors[0]))
    if (device := _device_named_by("device", items.get("device"))) is not None:
        yield Variable(f'{name}["device"]', "device", device)


def _device_named_by(name: str, value: Any) -> str | None:
    if type(value) is int and re.search(r"(rank|gpu|gpu_id|device|device_id)$", name) and value >= 0:
        return f"cuda:{value}"
    if type(value) not in (str, torch.device) or not re.fullmatch(r"cpu|(cuda|mps)(:\d+)?", text := str(value)):
        return None
    if text == "cuda" and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return f"cuda:{torch.cuda.current_device()}"
    return text if text == "cpu" or ":" in text else f"{text}:0"
