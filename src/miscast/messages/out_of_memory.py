"""The figures in PyTorch's out-of-memory messages, in each of the wordings that it has had."""

import re
from typing import NamedTuple

from miscast.model.sizes import parse_size

_START = re.compile(r"\b(?:CUDA|HIP)(?: error:| runtime error \(2\) ?:)? out of memory", re.IGNORECASE)
_SIZE = r"(\d{1,15}(?:\.\d{1,15})? (?:bytes|[KMGT]iB))"


class Figures(NamedTuple):
    """In bytes. None where the message does not say."""

    request: int | None
    total: int | None
    free: int | None
    allocated: int | None
    unallocated: int | None  # reserved by PyTorch, and not in use
    allowed: int | None  # by `set_per_process_memory_fraction`
    processes: tuple[int, ...]  # what those hold that the message names by number
    own: int | None  # what this one holds. In a container it is among the numbered ones instead


def is_out_of_memory(text: str) -> bool:
    return bool(_START.search(text))


def figures_in(text: str) -> Figures:
    text = " ".join(text.split())

    def size(*patterns: str) -> int | None:
        found = next(filter(None, (re.search(pattern.format(_SIZE), text) for pattern in patterns)), None)
        return parse_size(found[1]) if found else None

    allocated = size("{} already allocated", "{} is allocated by PyTorch")
    unallocated = size("{} is reserved by PyTorch but unallocated", "{} cached")
    if allocated is not None and (reserved := size("{} reserved in total")) is not None:
        unallocated = max(reserved - allocated, 0)
    return Figures(
        request=size("Tried to allocate {}"),
        total=size("total capaci?ty of {}", "{} total capacity"),
        free=size("of which {} is free", "{} free;"),
        allocated=allocated,
        unallocated=unallocated,
        allowed=size("{} allowed"),
        processes=tuple(parse_size(each) or 0 for each in re.findall(rf"Process \d+ has {_SIZE}", text)),
        own=size("this process has {}"),
    )
