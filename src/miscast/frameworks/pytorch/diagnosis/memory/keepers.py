"""Finds the user's variables that hold tensors, or graphs, from several rounds of a loop."""

import sys
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise
from types import FunctionType, ModuleType
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from miscast.frameworks.pytorch.diagnosis import modules
from miscast.frameworks.pytorch.virtual.memory.counting import charge_of
from miscast.frameworks.pytorch.virtual.memory.ledger import Charge, Gpu, Ledger
from miscast.model.facts import Keeper
from miscast.source.frames import Frame, stored_attributes
from miscast.source.ownership import IS_USER_FILE, absolute_path

MAX_DEPTH, MAX_OBJECTS, MAX_ITEMS, MAX_NODES = 6, 100_000, 4096, 200_000
MAX_ROUNDS = 1_000_000  # growth that needs more to fill the card is not worth a search
_NOT_SEARCHED = (str, bytes, int, float, type, type(None), FunctionType, Optimizer)
Path = tuple[str, ...]


class Boundary(NamedTuple):
    """The moment between two rounds."""

    clock: int  # the ledger's
    nodes: int  # how many autograd has made
    allocated: dict[Gpu, int]

    @staticmethod
    def now(ledger: Ledger) -> "Boundary":
        allocated = {gpu: gpu.allocator.allocated.current for gpu in ledger.gpus.values()}
        return Boundary(ledger.clock, torch._C._autograd._get_sequence_nr() - 1, allocated)


@dataclass
class _Held:
    kind: Literal["tensor", "list", "other"]
    is_bounded: bool = False
    charges: set[Charge] = field(default_factory=set)
    graphs: list[Any] = field(default_factory=list)


def may_be_leaked(gpu: Gpu, boundaries: list[Boundary]) -> bool:
    return max(_least_per_round(_data_on(gpu), boundaries), least_rise(gpu, boundaries)) > gpu.capacity / MAX_ROUNDS


def keepers_in(frames: list[Frame], gpu: Gpu, boundaries: list[Boundary]) -> tuple[tuple[Keeper, ...], list[str]]:
    """With the files of the user's classes that were met."""

    found, classes = _search(frames)
    data = set(_data_on(gpu))
    in_graphs = data.difference(*(held.charges for held in found.values()))
    keepers = []
    for path, held in found.items():
        own, rise = held.charges & data, least_rise(gpu, boundaries)
        if held.is_bounded:
            continue
        if _spans_every_round(held.graphs, boundaries) and (growth := _least_per_round(own | in_graphs, boundaries)):
            keepers.append(Keeper(path, growth, held.kind, keeps_graphs=True))
        elif growth := _least_per_round(own, boundaries):
            keepers.append(Keeper(path, growth, held.kind))
        elif rise and sum(charge.size for charge in own if charge.born > boundaries[-2].clock) >= 2 * rise:
            keepers.append(Keeper(path, rise, held.kind, is_replaced=True))
    return tuple(keepers), sorted(set(filter(None, map(_file_of, classes))))


def _file_of(cls: type) -> str | None:
    """If the class is the user's."""
    module = sys.modules.get(cls.__module__)
    return absolute_path(vars(module)["__file__"]) if module and _is_users(module) else None


def _data_on(gpu: Gpu) -> Iterator[Charge]:
    return (each for each in gpu.live.values() if each.part in ("activations", "other") and each.origin.site)


def _least_per_round(charges: Iterable[Charge], boundaries: list[Boundary]) -> int:
    """The first round may have filled caches, and variables still hold the last, so the least is the one to trust."""
    ends = [boundary.clock for boundary in boundaries]
    sizes: Counter[int] = Counter()
    for charge in charges:
        sizes[bisect_left(ends, charge.born)] += charge.size
    return min(sizes[position] for position in range(1, len(ends)))


def least_rise(gpu: Gpu, boundaries: list[Boundary]) -> int:
    levels = [boundary.allocated.get(gpu, 0) for boundary in boundaries]
    return max(min(later - earlier for earlier, later in pairwise(levels)), 0)


def _spans_every_round(roots: list[Any], boundaries: list[Boundary]) -> bool:
    ends = [boundary.nodes for boundary in boundaries]
    missing, seen, waiting = set(range(1, len(ends))), set(roots), deque(roots)
    while waiting and missing and len(seen) < MAX_NODES:
        node = waiting.popleft()
        missing.discard(bisect_left(ends, node._sequence_nr()))
        earlier = [each for each, _ in node.next_functions if each is not None and each not in seen]
        seen.update(earlier)
        waiting.extend(earlier)
    return not missing


def _search(frames: list[Frame]) -> tuple[dict[Path, _Held], set[type]]:
    """All that lies in a container, however deep, is held by the container."""

    users = [frame for frame in frames if frame.is_users]
    scopes = [*(each.variables for each in users), *(each.frame.f_globals for each in users)]
    waiting: deque[tuple[Any, Path, _Held | None, int]] = deque(
        (value, (name,), None, 0) for scope in scopes for name, value in list(scope.items()) if name[:2] != "__"
    )
    # A trainer may be all that holds the user's module.
    waiting.extend((each, ("self",), None, 0) for each in modules.all_modules() if _file_of(type(each)))
    found: dict[Path, _Held] = {}
    seen: set[int] = set()
    classes: set[type] = set()
    while waiting and len(seen) < MAX_OBJECTS:
        value, path, container, depth = waiting.popleft()
        kind = type(value)
        if issubclass(kind, Tensor):
            _note(container or found.setdefault(path, _Held("tensor")), value)
        elif id(value) in seen or depth == MAX_DEPTH or issubclass(kind, _NOT_SEARCHED):
            continue
        elif (items := _items_of(value)) is not None:
            held = container or found.setdefault(path, _Held("list" if kind is list else "other"))
            held.is_bounded |= kind is deque and value.maxlen is not None
            seen.add(id(value))
            waiting.extend((item, path, held, depth + 1) for item in items)
        elif kind is not ModuleType or _is_users(value):
            seen.add(id(value))
            classes.add(kind)
            attributes = stored_attributes(value).items()
            waiting.extend((each, (*path, name), container, depth + 1) for name, each in attributes)
    return found, classes


def _is_users(module: ModuleType) -> bool:
    return type(file := vars(module).get("__file__")) is str and IS_USER_FILE[file]


def _items_of(value: Any) -> list[Any] | None:
    """The newest, without running a subclass's methods."""
    if issubclass(type(value), dict):
        return list(islice(reversed(dict.values(value)), MAX_ITEMS))
    base: Any = next((base for base in (list, tuple, deque, set) if issubclass(type(value), base)), None)
    if base is list:
        return list(islice(list.__reversed__(value), MAX_ITEMS))
    return None if base is None else list(islice(base.__iter__(value), MAX_ITEMS))


def _note(held: _Held, tensor: Tensor) -> None:
    if (charge := charge_of(tensor)) is not None:
        held.charges.add(charge)
    if tensor.grad_fn is not None:
        held.graphs.append(tensor.grad_fn)
