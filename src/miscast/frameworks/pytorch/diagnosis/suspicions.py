"""Reports calls that returned and still look wrong. Only calls that the user wrote are suspected."""

import sys
from collections.abc import Mapping
from types import FrameType
from typing import TYPE_CHECKING, Any

from miscast.frameworks.common import active, evidence_cache, guard, sampling
from miscast.frameworks.pytorch.core.calls import Args, Kwargs
from miscast.model.evidence import Evidence
from miscast.source.ownership import IS_USER_FILE
from miscast.source.sites import Site, site_at

if TYPE_CHECKING:  # imported at the first fault
    from miscast.model.facts import Facts

_PLUMBING = ("miscast.", "torch.overrides", "torch._tensor", "torch.utils._device")


def users_call() -> Site | None:
    """The position of the intercepted call, if the user's own code made it."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_PLUMBING):
        frame = frame.f_back
    if frame is None or not IS_USER_FILE[frame.f_code.co_filename] or guard.state.busy:
        return None
    return site_at(frame.f_code, frame.f_lasti, None)


def report(
    found: "Facts",
    site: Site,
    operation: str,
    operands: Mapping[str, Any],
    args: Args = (),
    kwargs: Kwargs | None = None,
) -> Evidence | None:
    def investigate() -> Evidence:
        from miscast.frameworks.pytorch.diagnosis.call_operands import Slot
        from miscast.frameworks.pytorch.diagnosis.gather import gather
        from miscast.source.frames import live_frames

        slots = [Slot(value, name) for name, value in operands.items()]
        return gather(found, operation, slots, live_frames(), args=args, kwargs=kwargs)

    with guard.investigating():
        sampling.start_over(site)
        if evidence := evidence_cache.recall((type(found).__name__, site), investigate):
            active.host.judge(evidence)
        return evidence
    return None
