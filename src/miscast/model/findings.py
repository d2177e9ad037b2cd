"""What a run found."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Literal

from miscast.model.memory import FitVerdict, GpuMemory
from miscast.model.places import Edit, Span

if TYPE_CHECKING:  # `run` starts sooner without it
    from miscast.model.stored import StoredFile

Kind = Literal["dtype", "device", "shape", "spec", "memory", "value", "other"]
Severity = Literal["error", "warning", "note"]
Outcome = Literal["finished", "stopped", "failed", "interrupted"]


@dataclass(frozen=True)
class Label:
    span: Span
    text: str
    primary: bool = False


@dataclass(frozen=True)
class Note:
    text: str
    span: Span | None = None
    is_refusal: bool = False  # it says why the run could not go on past the fault


class Grade(IntEnum):
    """What shows that an edit gives the results that the program meant. Several edits together have the lowest."""

    UNSAFE = 0  # nothing does
    IF_SAME = 1  # only a comparison with the reference can, because the edit reaches more than the failed call
    RESTORES = 2  # the source does, and the results rightly differ from the reference's
    TRAINS = 3  # like RESTORES, but the results may differ only because more parameters are trained
    KEEPS = 4  # the source does, and a comparison has to confirm it
    EXACT = 5  # it does what the repair in memory does, so it stands where nothing can be compared

    @property
    def changes_results(self) -> bool:
        return self in (Grade.UNSAFE, Grade.RESTORES, Grade.TRAINS)


@dataclass(frozen=True)
class Fix:
    """One way to remove a fault."""

    summary: str
    edits: tuple[Edit, ...]
    grade: Grade = Grade.UNSAFE
    proven: bool = False
    moves_a_model: bool = False

    @property
    def safe(self) -> bool:
        return self.grade > Grade.IF_SAME or (self.grade is Grade.IF_SAME and self.proven)

    def at_most(self, grade: Grade) -> "Fix":
        return replace(self, grade=min(self.grade, grade))


def unsafe(fixes: Iterable[Fix]) -> list[Fix]:
    return [fix.at_most(Grade.UNSAFE) for fix in fixes]


@dataclass(frozen=True)
class Finding:
    rule: str
    kind: Kind
    severity: Severity
    message: str
    location: Span | None
    origin: Span | None = None
    got: str | None = None
    wanted: str | None = None
    count: int = 1
    labels: tuple[Label, ...] = ()
    notes: tuple[Note, ...] = ()
    advice: str | None = None
    fixes: tuple[Fix, ...] = ()  # candidates, best first
    early_cast: tuple[Edit, ...] = ()  # no fix is safe unless the program gives the same results with this
    stack: tuple[Span, ...] = ()  # the user's frames, innermost first
    framework_message: str | None = None
    repaired: bool = False
    ranks: tuple[int, ...] = ()
    may_follow: bool = False  # it may be only a consequence of an earlier fault
    cause: str = ""  # findings that share a cause are one finding
    fixed: bool = False  # the proven patch removes it

    @property
    def best_fix(self) -> Fix | None:
        """The first candidate that is safe as it stands, or else the first."""
        return min(self.fixes, key=lambda fix: not fix.safe, default=None)


def relocated(
    finding: Finding, place: Callable[[Span], Span], edits: Callable[[tuple[Edit, ...]], tuple[Edit, ...]]
) -> Finding:
    """The finding with every span put through `place`, and each fix's edits through `edits`."""
    return replace(
        finding,
        location=finding.location and place(finding.location),
        origin=finding.origin and place(finding.origin),
        labels=tuple(replace(label, span=place(label.span)) for label in finding.labels),
        notes=tuple(replace(note, span=note.span and place(note.span)) for note in finding.notes),
        stack=tuple(map(place, finding.stack)),
        fixes=tuple(replace(fix, edits=edits(fix.edits)) for fix in finding.fixes),
        early_cast=edits(finding.early_cast),
    )


@dataclass(frozen=True)
class Unchecked:
    """Something that ran, or tried to, where miscast cannot see."""

    message: str
    location: Span | None = None


@dataclass(frozen=True)
class InternalError:
    message: str
    traceback: str


@dataclass(frozen=True)
class Report:
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    internal_errors: tuple[InternalError, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)
    device: str | None = None
    virtual: bool = False
    outcome: Outcome = "finished"  # "stopped" means by a limit of ours
    ending: tuple[str, ...] = ()  # sentences on how the run ended, and on limits that cut nothing
    unreached: tuple[Span, ...] = ()  # the user's tensor code that a shortened run never ran
    memory: tuple[GpuMemory, ...] = ()  # of each GPU that was used, if it was counted
    fit: FitVerdict | None = None  # if memory was to be counted
    card: str | None = None  # the name of the one that was asked for, or else its size
    dry: bool = False
    steps: int | None = None  # of the optimizer, if they were counted
    compared: str | None = None  # one line on what a patch's results were compared with, or why they could not be
    discarded_files: tuple[str, ...] = ()  # what a trial wrote or removed, none of which happened for real
    kept_in: str | None = None  # the folder that holds what a trial wrote, if it was kept
    files: tuple["StoredFile", ...] | None = None  # what `inspect` read

    @property
    def ended_badly(self) -> bool:
        """Whether the program crashed or was interrupted, so that a lack of findings means little."""
        return self.outcome in ("failed", "interrupted")
