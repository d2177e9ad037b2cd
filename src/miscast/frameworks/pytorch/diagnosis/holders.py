"""Finds where a tensor lives in the user's models, and whether its module knows of it."""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any, Literal

from torch import Tensor
from torch.nn import Module, Parameter

from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.diagnosis.facts import dtype_name
from miscast.frameworks.pytorch.diagnosis.modules import parameters_of, record_of
from miscast.model.operands import Gap, Holder
from miscast.model.origins import How
from miscast.source.frames import Frame, stored_attributes, stored_items
from miscast.source.ownership import IS_USER_FILE, absolute_path
from miscast.source.positions import span_of, stack_of

MAX_TENSORS = 20_000
MAX_UNREGISTERED_DEPTH = 3

_HOLD_NO_TENSORS = (type, ModuleType, FunctionType, str, int, float)


@dataclass(frozen=True)
class _Edge:
    owner: Any
    key: str
    value: Any
    is_registered: bool


Trail = tuple[_Edge, ...]


class Models:
    """The modules that the frames can reach."""

    def __init__(self, frames: list[Frame]) -> None:
        found: dict[int, Module] = {}
        for frame in reversed(frames):
            seeds = [*frame.variables.values(), *frame.frame.f_globals.values()] if frame.is_users else []
            for seed in (frame.variables.get("self"), *seeds):
                found |= {id(module): module for module in _modules_near(seed, 2)}
        inner = {id(part) for module in found.values() for part in islice(module.modules(), 1, None)}
        self.roots = [module for key, module in found.items() if key not in inner]
        walks = (trail for root in self.roots for trail in trails_from(root, (), {id(root)}))
        self._trails = list(islice(walks, MAX_TENSORS))

    def path_of(self, module: Module) -> str | None:
        return next((path for root in self.roots for path, part in root.named_modules() if part is module), None)

    def holder_of(self, tensor: Tensor) -> Holder | None:
        chain = tags.link_of(tensor)
        source = chain.parent if chain is not None and chain.how is How.LAYER else chain
        same = [trail for trail in self._trails if trail[-1].value is tensor]
        related = [trail for trail in self._trails if source is not None and tags.link_of(trail[-1].value) is source]
        if not (same or related):
            return None
        trail = max(same or related, key=lambda trail: (len(trail), all(edge.is_registered for edge in trail)))
        if same:
            registered = [each for each in same if all(edge.is_registered for edge in each)]
            trail = next((each for each in registered if each[0].owner is trail[0].owner), trail)
        return _holder(trail, derived=not same)


def _modules_near(value: Any, depth: int) -> Iterator[Module]:
    if issubclass(type(value), Module):
        if "_modules" in vars(value):
            yield value
    elif depth and not issubclass(type(value), (type, ModuleType, FunctionType, Tensor)):
        for inner in islice((stored_items(value) or stored_attributes(value)).values(), 100):
            yield from _modules_near(inner, depth - 1)


def trails_from(owner: Any, trail: Trail, seen: set[int]) -> Iterator[Trail]:
    registered = set()
    if isinstance(owner, Module):
        # A scripted module's registries have `keys`, and cannot be iterated.
        registered = {*owner._parameters.keys(), *owner._buffers.keys(), *owner._modules.keys()}
    contents = stored_items(owner) or stored_attributes(owner)
    if isinstance(owner, Module) and type(owner).__module__.startswith("torch."):
        # PyTorch's own modules keep private lists of tensors that are registered elsewhere.
        contents = {key: value for key, value in contents.items() if key in registered or not key.startswith("_")}
    for key, value in sorted(contents.items(), key=lambda item: item[0] not in registered):
        longer = (*trail, _Edge(owner, str(key), value, key in registered))
        is_a_layer = issubclass(type(value), Module)  # as in a list of pairs of layers
        is_near = sum(not edge.is_registered for edge in longer) < MAX_UNREGISTERED_DEPTH + is_a_layer
        if issubclass(type(value), Tensor):
            yield longer
        elif id(value) not in seen and not issubclass(type(value), _HOLD_NO_TENSORS) and is_near:
            seen.add(id(value))
            yield from trails_from(value, longer, seen)


def _holder(trail: Trail, derived: bool) -> Holder:
    last, root = trail[-1], trail[0].owner
    kind: Literal["parameter", "buffer", "attribute"] = "attribute"
    if isinstance(last.value, Parameter):
        kind = "parameter"
    elif last.is_registered:
        kind = "buffer"
    device = tags.device_of(last.value)
    depth = next((index for index, edge in enumerate(trail) if _is_wholly_on(edge.owner, device)), None)
    part = None if depth is None else trail[depth].owner
    assigned = record_of(last.owner).assigned.get(last.key) if isinstance(last.owner, Module) else None
    dtypes = Counter(dtype_name(each.dtype) for each in parameters_of(root) if each.is_floating_point())
    return Holder(
        path=".".join(edge.key for edge in trail),
        kind=kind,
        gap=_gap(trail),
        derived=derived,
        model_dtype=dtypes.most_common(1)[0][0] if dtypes else None,
        assigned=span_of(assigned) if assigned else None,
        part_name=".".join(edge.key for edge in trail[:depth]) if depth else type(part).__name__,
        part_built=() if part is None else stack_of(record_of(part).built),
        part_copied=part is not None and record_of(part).is_copy,
        part_was_moved=part is not None and record_of(part).was_moved,
        part_is_whole_model=depth == 0,
    )


def _is_wholly_on(owner: Any, device: str | None) -> bool:
    return isinstance(owner, Module) and {tags.device_of(t) for t in (*parameters_of(owner), *owner.buffers())} == {
        device
    }


def _gap(trail: Trail) -> Gap | None:
    depth = next((index for index, edge in enumerate(trail) if not edge.is_registered), None)
    if depth is None:
        return None
    edge = trail[depth]
    holds: Literal["tensor", "list", "dict", "object", "library object"]
    if isinstance(edge.value, Tensor):
        holds = "tensor"
    elif isinstance(edge.value, (list, tuple, dict)):
        holds = "dict" if isinstance(edge.value, dict) else "list"
    else:
        holds = "object" if file_of_class(type(edge.value)) else "library object"
    of: Literal["modules", "parameters", "tensors"] = (
        "parameters" if isinstance(trail[-1].value, Parameter) else "tensors"
    )
    if any(isinstance(later.value, Module) for later in trail[depth:]):
        of = "modules"
    kind = type(edge.owner)
    parts = (part for module in _modules_near(edge.value, 2) for part in Module.modules(module))
    was_moved, is_in_training_mode = record_of(edge.owner).was_moved, any(map(_acts_as_in_training, parts))
    return Gap(edge.key, holds, of, file_of_class(kind), kind.__qualname__, was_moved, is_in_training_mode)


def _acts_as_in_training(layer: Module) -> bool:
    settings = vars(layer)
    rates = (settings.get(name) for name in ("p", "dropout", "drop_prob", "track_running_stats"))
    return layer.training and any(isinstance(rate, float | bool) and rate > 0 for rate in rates)


def file_of_class(kind: type) -> str | None:
    """Where the class is defined, if that is the user's code."""
    functions = (member for member in vars(kind).values() if isinstance(member, FunctionType))
    names = [function.__code__.co_filename for function in functions]
    names.append(str(getattr(sys.modules.get(kind.__module__), "__file__", "<none>")))
    return next((absolute_path(name) for name in names if IS_USER_FILE[name]), None)
