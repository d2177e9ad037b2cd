"""What the runtime and a framework adapter know of each other."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from miscast.frameworks.common.patches import Patches
from miscast.model.evidence import Evidence
from miscast.model.memory import GpuMemory
from miscast.model.places import Span
from miscast.model.progress import Progress
from miscast.model.settings import Settings
from miscast.model.shortfalls import Shortfall

if TYPE_CHECKING:  # imported at the first fault
    from miscast.model.verdicts import Repair


class Host(Protocol):
    """The watched run, as an adapter sees it. Only `stop_program` can raise."""

    settings: Settings

    def judge(self, evidence: Evidence, error: BaseException | None = None) -> "Repair | None":
        """Weigh evidence about a call that raised `error`, or that only looks wrong. A repair means: go on."""

    def revise(self, evidence: Evidence) -> None:
        """Put what is known by now in the place of a finding that the run has gone on from."""

    def unchecked(self, message: str) -> None:
        """Record, at the user's current line, something that could not be checked."""

    def unchecked_at(self, message: str, place: Span | None) -> None:
        """Like `unchecked`, for another place, or with None for the whole run."""

    def disclose(self, sentence: str) -> None:
        """Say in the closing line that a check was partial. Unlike `unchecked`, this does not fail a strict run."""

    def excuse(self, error: BaseException, message: str) -> None:
        """Like `unchecked`, for an error that is our doing. If it ends the program, the run counts as stopped."""

    def cut_pass(self, shortfall: Shortfall | None = None, told: str | None = None) -> None:
        """Record that `--max-batches` kept some data from the program. `told` replaces the usual sentence."""

    def note_last_batch(self, rows: int, full_rows: int, is_given: bool) -> None:
        """Record that a whole pass ends with a smaller batch, and whether the next batch of this one is as small."""

    def stop_program(self, told: str | None = None) -> NoReturn:
        """End the whole program for `--max-steps`, which is no failure. `told` replaces the usual sentence."""

    def limit_if_late(self, steps_done: int) -> int | None:
        """Once `fix` is out of patience, these steps become the limit, for this run and the later ones."""

    def notice(self, message: str) -> None:
        """Tell the user one line, once per run."""

    def internal_error(self, error: BaseException) -> None:
        """Record a fault of our own."""

    def describe_run(self, versions: dict[str, str], device: str, virtual: bool) -> None:
        """Record the framework's version and the device that the program is offered."""

    def record_progress(self, progress: Progress) -> None:
        """Replace the record of how far this process has come."""

    def record_memory(self, memory: GpuMemory) -> None:
        """Replace this process's record of one GPU. It is written at once, so it outlives a kill."""

    def record_snapshot(self, snapshot: dict[str, Any]) -> None:
        """Replace this process's snapshot, which is shaped like that of `torch.cuda.memory._snapshot`."""

    def at_end(self, callback: Callable[[], None]) -> None:
        """Call back before a stop, a report, and any end of this process but a kill. That may be several times."""


class Adapter:
    """Made as soon as the program has imported the framework."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._patches = Patches()

    def install(self) -> None:
        raise NotImplementedError

    def uninstall(self) -> None:
        self._patches.undo()

    def examine(self, error: BaseException) -> Evidence | None:
        """Evidence from the traceback of an uncaught error that no hook saw."""
        return None

    def rank(self) -> int | None:
        """This process's rank, if it is part of a distributed job."""
        return None
