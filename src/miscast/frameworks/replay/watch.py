"""What a framework's hooks share. They run on every call, so the rest is imported only when there is work for it."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from miscast.frameworks.common import active, guard
from miscast.frameworks.replay.pace import FREE_CALLS, Pace

if TYPE_CHECKING:
    from miscast.frameworks.replay.trail import Trail

MAX_COPIED_BYTES = 2**31

_SAMPLED = "After the first steps, only a sample of the steps was checked for NaN and for indices out of range."


class Watch:
    def __init__(self, framework: str) -> None:
        self.framework, self.pace = framework, Pace()
        self.marks: dict[int, Any] = {}  # by their ids, the tensors that are known not to be finite
        self.nans: set[int] = set()  # those of them that are followed even while the pace is paused

    @cached_property
    def trail(self) -> "Trail":
        from miscast.frameworks.replay.trail import Trail

        return Trail(self.framework, self.pace, self.marks, self.nans)

    def after_read(self, tensor: Any, data: Any) -> None:
        if guard.state.busy:
            return
        if id(tensor) in self.marks:
            with guard.investigating():
                self.trail.note_read(tensor, data)
        elif getattr(data, "ndim", None) == 0 and data.dtype.kind == "f" and data != data:
            self.pace.alarm()

    def wants(self, calls: int) -> bool:
        """Whether to watch a compiled function's next call."""
        return (calls < FREE_CALLS and self.pace.free_seconds > 0) or bool(self.nans) or self.pace.is_open()

    def spend_on_call(self, seconds: float, calls: int) -> None:
        self._spend(seconds, calls <= FREE_CALLS)

    def spend_on_operation(self, seconds: float) -> None:
        self.pace.free_operations -= 1
        self._spend(seconds, self.pace.free_operations > 0)

    def _spend(self, seconds: float, is_free: bool) -> None:
        had_paused = self.pace.has_paused
        self.pace.spend(seconds, is_free)
        if self.pace.has_paused and not had_paused:
            active.host.disclose(_SAMPLED)
