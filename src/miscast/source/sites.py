"""Positions in the user's running code, cheap to take and resolved to source text only when reported."""

import sys
from functools import lru_cache
from opcode import opname
from types import CodeType, FrameType

from miscast.source.ownership import IS_USER_FILE

MAX_SITES = 100_000


class Site:
    """One instruction of the user's code, and the user's frame that led to it. Holds no frame."""

    __slots__ = ("caller", "code", "offset")

    def __init__(self, code: CodeType, offset: int, caller: "Site | None") -> None:
        self.code, self.offset, self.caller = code, offset, caller


# A site keeps its code object alive, so the ids in these keys stay unique.
_sites: dict[tuple[int, int, Site | None], Site] = {}


def here(skip: int = 1) -> Site | None:
    """The innermost position in the user's code. Each frame visited costs, so a caller may `skip` those it knows."""
    frame: FrameType | None = sys._getframe(skip)
    while frame is not None:
        code = frame.f_code
        if IS_USER_FILE[code.co_filename]:
            return _sites.get((id(code), frame.f_lasti, None)) or site_at(code, frame.f_lasti, None)
        frame = frame.f_back
    return None


def here_with_callers(limit: int = 4, skip: int = 1) -> Site | None:
    """Like `here`, with the user's calls that led there, so that a helper's argument can be followed back."""
    positions = []
    frame: FrameType | None = sys._getframe(skip)
    while frame is not None:
        code = frame.f_code
        if IS_USER_FILE[code.co_filename]:
            positions.append((code, frame.f_lasti))
            if len(positions) == limit or code.co_name == "<module>":  # nothing passes arguments to a module
                break
        frame = frame.f_back
    site = None
    for code, offset in reversed(positions):
        site = _sites.get((id(code), offset, site)) or site_at(code, offset, site)
    return site


def site_at(code: CodeType, offset: int, caller: Site | None) -> Site:
    key = (id(code), offset, caller)
    site = _sites.get(key)
    if site is None:
        site = Site(code, offset, caller)
        if len(_sites) < MAX_SITES:
            _sites[key] = site
    return site


@lru_cache(maxsize=4096)
def is_result_dropped(call: Site) -> bool:
    first, *following = (opname[each] for each in call.code.co_code[call.offset :: 2])
    # Python 3.11 reports a specialised call at its PRECALL, one instruction early.
    skipped = ("CACHE", "CALL") if first == "PRECALL" else ("CACHE",)
    return next((name for name in following if name not in skipped), None) == "POP_TOP"
