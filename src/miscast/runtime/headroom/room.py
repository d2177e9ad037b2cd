"""How much memory a process can still take, by the machine and by its control groups."""

import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import psutil


class Room(NamedTuple):
    left: int  # bytes, with the swap space and the caches that the kernel would give up
    total: int


class _Files(NamedTuple):
    limit: str
    usage: str
    caches: tuple[str, ...]  # in `memory.stat`


_V1 = _Files("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file"))
_V2 = _Files("memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable"))


def room(groups: list[str]) -> Room:
    """The tightest. `groups` are from `control_groups`."""
    with warnings.catch_warnings(action="ignore"):  # of figures that we do not use
        memory, swap = psutil.virtual_memory(), psutil.swap_memory().free
    return min([Room(memory.available + swap, memory.total), *filter(None, (room_in(each, swap) for each in groups))])


def control_groups(membership: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> list[str]:
    """The folders of this process's groups, and of those above them. A container sees its own at the root."""
    with suppress(OSError), open(membership) as lines:
        return [folder for line in lines for folder in _folders(line, root) if os.path.isdir(folder)]
    return []


def room_in(group: str, free_swap: int) -> Room | None:
    """None if the group has no limit."""
    for files in (_V2, _V1):
        with suppress(OSError, ValueError):
            limit, usage = _number(group, files.limit), _number(group, files.usage)
            with open(os.path.join(group, "memory.stat")) as lines:
                caches = sum(int(size) for name, size in map(str.split, lines) if name in files.caches)
            return Room(limit - usage + caches + _swap_left(group, free_swap, limit - usage), limit)
    return None


def _swap_left(group: str, free_swap: int, memory_left: int) -> int:
    with suppress(OSError, ValueError):
        return min(free_swap, _number(group, "memory.swap.max") - _number(group, "memory.swap.current"))
    with suppress(OSError, ValueError):
        both = _number(group, "memory.memsw.limit_in_bytes") - _number(group, "memory.memsw.usage_in_bytes")
        return min(free_swap, both - memory_left)
    return free_swap


def _folders(line: str, root: str) -> Iterator[str]:
    _, controllers, path = line.rstrip("\n").split(":", 2)
    if not controllers or "memory" in controllers.split(","):
        names = [name for name in path.split("/") if name]
        for depth in range(len(names) + 1):
            yield os.path.join(root, controllers, *names[:depth])


def _number(group: str, name: str) -> int:
    with open(os.path.join(group, name)) as file:
        return int(file.read())
