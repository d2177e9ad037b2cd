"""What the processes of a run write down, and how it adds up to one report.

Events are named tuples, because every process defines them at start-up, and data classes take four times as long.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from miscast.model.findings import Finding, InternalError, Report, Unchecked
from miscast.model.memory import GpuMemory
from miscast.model.places import Span
from miscast.model.progress import Progress
from miscast.model.settings import Limit
from miscast.model.shortfalls import Shortfall


class Seen(NamedTuple):
    """A warning, a note or a repaired error."""

    finding: Finding
    rank: int | None


class Revised(NamedTuple):
    """It takes the place of the finding with the same cause."""

    finding: Finding


class Raised(NamedTuple):
    """An error that was handed to the program. It is no finding unless it proves to be uncaught."""

    finding: Finding
    rank: int | None
    message: str
    process: str
    counted: bool = False  # it was repaired, and is already among the `Seen`


class Uncaught(NamedTuple):
    """Both the process that raised an error and those that it was passed on to may write this."""

    raised: Raised


class Crash(NamedTuple):
    """The exception that ended the program's main thread, whether or not it is a mismatch."""

    summary: str
    stack: tuple[Span, ...]  # the user's frames, innermost first


class Framework(NamedTuple):
    versions: dict[str, str]
    device: str
    virtual: bool


class Notice(NamedTuple):
    message: str


class Disclosure(NamedTuple):
    """A check was only partial, as when it read a sample of the values."""

    sentence: str


class Cut(NamedTuple):
    """A limit took effect."""

    limit: Limit
    stopped: bool = False  # it ended the program, and not only a pass over a loader
    shortfall: Shortfall | None = None
    told: str | None = None  # a sentence, where the limit's own number is not what took effect


class LastBatch(NamedTuple):
    """The smaller batch that ends a whole pass."""

    rows: int
    full_rows: int
    is_given: bool  # to a cut pass, as its last
    loop: Span | None  # where the program asked for it

    @property
    def told(self) -> str:
        rows = "1 row" if self.rows == 1 else f"{self.rows} rows"
        return f"a whole pass ends with a batch of {rows}, not {self.full_rows}, so `check` ended this one likewise"


class Excuse(NamedTuple):
    """An error that is our doing, and no fault of the program's."""

    error_text: str
    uncaught: bool = False


class Failure(NamedTuple):
    """An error that ended a thread or a process, and that is neither a finding nor excused."""

    location: Span | None
    sizes: frozenset[int]  # the numbers in its text
    is_secondhand: bool  # it says only that another process has gone
    missing: tuple[str, str] | None = None  # a package that could not be imported, and the interpreter that tried
    lacked_memory: bool = False  # of the host
    stand_in: str | None = None  # one that would serve the import that failed


class Exit(NamedTuple):
    """The main thread of the program's first process has ended. Other threads may keep the process alive."""

    status: int


class GaveUp(NamedTuple):
    """The program caught a mismatch and exited without passing it on, so that it is no finding."""

    rule: str


class LostChild(NamedTuple):
    """A Python child that the user's code started was killed, or exited with a failure."""

    place: Span
    started_ns: int
    status: int  # negative for a signal


class HostIsFull(NamedTuple):
    """The run was ended because it was about to exhaust the machine's memory."""


class Disconnected(NamedTuple):
    """A trial refused a connection."""

    told: str | None = None  # its line in the report, if nobody knew the place in the program


class Signalled(NamedTuple):
    """The program was asked to end from outside. A launcher answers that with a failure of its own."""

    number: int


class Traced(NamedTuple):
    """A file of the user's, whose lines are recorded as they run."""

    path: str
    checksum: int | None
    ran_until: int  # what lies up to this line may have run before that


class Ran(NamedTuple):
    """Lines that ran, or that may have run as a compiled copy."""

    path: str
    line: int
    end_line: int


class Blind(NamedTuple):
    """Some lines may have run unrecorded, as under a debugger."""


Ending = Crash | Cut | Excuse | Failure | Exit | GaveUp | LostChild | HostIsFull | Disconnected | Signalled
Coverage = Traced | Ran | Blind
State = Framework | GpuMemory | Progress | LastBatch
Event = Seen | Revised | Raised | Uncaught | State | Notice | Disclosure | Unchecked | InternalError | Ending | Coverage


@dataclass
class Entry:
    event: Event
    first_ns: int
    last_ns: int
    count: int = 1


def cause_of(finding: Finding) -> tuple[object, ...]:
    """Findings with the same value are one. A warning stays apart from the error that it leads to."""
    return (finding.severity, finding.cause or (finding.rule, finding.location, finding.origin))


def summarise(entries: Iterable[Entry]) -> Report:
    ordered = sorted(entries, key=lambda entry: entry.first_ns)
    events = [entry.event for entry in ordered]
    frameworks = [event for event in events if isinstance(event, Framework)]
    frameworks.sort(key=lambda framework: not framework.virtual)  # in a run with several, that is the one to tell of
    return Report(
        findings=_findings(ordered),
        unchecked=_gaps([event for event in events if isinstance(event, Unchecked)]),
        internal_errors=tuple({event.message: event for event in events if isinstance(event, InternalError)}.values()),
        versions={name: version for framework in frameworks for name, version in framework.versions.items()},
        device=frameworks[0].device if frameworks else None,
        virtual=bool(frameworks) and frameworks[0].virtual,
        memory=peaks(ordered),
    )


def furthest(entries: Iterable[Entry]) -> Progress | None:
    """Of the process that has come furthest."""
    records = (entry.event for entry in entries if isinstance(entry.event, Progress))
    return max(
        records,
        key=lambda each: (each.steps, each.is_enough, each.has_optimizer, each.phase != "setting up"),
        default=None,
    )


def last_batch_behind(entries: Iterable[Entry], sizes: Collection[int]) -> LastBatch | None:
    """The smaller batch that the program is busy with, or else one whose rows are in an error."""
    events = [entry.event for entry in sorted(entries, key=lambda entry: entry.last_ns)]
    passes = [each for each in events if isinstance(each, LastBatch) or (isinstance(each, Cut) and each.shortfall)]
    for age, each in enumerate(reversed(passes)):
        if isinstance(each, LastBatch) and each.is_given:
            # A library that reads ahead has met the end of the pass before it uses this batch.
            needed = (set(), {each.rows}, {each.rows, each.full_rows})[min(age, 2)]
            if needed <= set(sizes):
                return each
    return None


def peaks(entries: Iterable[Entry]) -> tuple[GpuMemory, ...]:
    """For each GPU, the highest record of any process."""
    entries = sorted(entries, key=lambda entry: entry.last_ns)
    records = sorted(
        (each.event for each in entries if isinstance(each.event, GpuMemory)), key=lambda gpu: gpu.allocated
    )
    highest = {gpu.device: gpu for gpu in records if gpu.reserved or gpu.allocated}
    return tuple(highest[device] for device in sorted(highest, key=lambda name: (len(name), name)))


def crowds(entries: Iterable[Entry]) -> list[list[GpuMemory]]:
    """The records of processes that had memory on one GPU at one time."""
    records = [(each.first_ns, each.last_ns, each.event) for each in entries if isinstance(each.event, GpuMemory)]
    groups = (
        [other for first, last, other in records if other.device == gpu.device and first <= start <= last]
        for start, _, gpu in records
    )
    return [group for group in groups if len(group) > 1]


def _gaps(gaps: list[Unchecked]) -> tuple[Unchecked, ...]:
    placed = {gap.message for gap in gaps if gap.location}
    return tuple(dict.fromkeys(gap for gap in gaps if gap.location or gap.message not in placed))


def _findings(entries: list[Entry]) -> tuple[Finding, ...]:
    merged: dict[tuple[object, ...], Finding] = {}
    tallied: dict[tuple[object, ...], int] = {}

    def add(finding: Finding, rank: int | None, count: int) -> None:
        known = merged.get(cause_of(finding)) or replace(finding, count=0)
        ranks = tuple(sorted({*known.ranks, *([] if rank is None else [rank])}))
        if known.repaired and not finding.repaired:
            known = replace(finding, count=known.count)  # the occurrence that stopped the run is the one to show
        merged[cause_of(finding)] = replace(known, count=known.count + count, ranks=ranks)

    for entry in entries:
        if isinstance(entry.event, Seen):
            add(entry.event.finding, entry.event.rank, entry.count)
        elif isinstance(entry.event, Revised) and (known := merged.get(cause := cause_of(entry.event.finding))):
            merged[cause] = replace(entry.event.finding, count=known.count, ranks=known.ranks, repaired=known.repaired)
        elif isinstance(entry.event, Uncaught):
            raised = entry.event.raised
            key = (raised.process, raised.message, cause_of(raised.finding))
            more = max(entry.count - tallied.get(key, 0), 0)
            tallied[key] = tallied.get(key, 0) + more
            add(raised.finding, raised.rank, 0 if raised.counted else more)
    for entry in entries:
        # A launcher kills the other ranks as soon as one fails, often while they are still unwinding.
        if isinstance(entry.event, Raised) and cause_of(entry.event.finding) in merged:
            add(merged[cause_of(entry.event.finding)], entry.event.rank, 0)
    return _across_ranks(_without_consequences(merged.values()))


def _without_consequences(findings: Iterable[Finding]) -> list[Finding]:
    kept: list[Finding] = []
    for finding in findings:
        index = next((index for index, earlier in enumerate(kept) if _follows_from(finding, earlier)), None)
        if index is not None:
            kept[index] = replace(kept[index], count=kept[index].count + finding.count)
        else:
            kept = [*(each for each in kept if not _foretold(each, finding)), finding]
    return kept


def _follows_from(later: Finding, earlier: Finding) -> bool:
    """A repair mends one call. Inside a library, the same two dtypes or devices then go on to meet in others."""
    is_same_clash = (later.rule, {later.got, later.wanted}) == (earlier.rule, {earlier.got, earlier.wanted})
    if not (is_same_clash and later.repaired and earlier.repaired and later.location and later.stack == earlier.stack):
        return False
    has_own_cure = not {fix.edits for fix in later.fixes} <= {fix.edits for fix in earlier.fixes}
    return later.origin in (None, later.location, earlier.origin) and not has_own_cure


def _foretold(warning: Finding, error: Finding) -> bool:
    is_same_fault = warning.rule == error.rule and warning.origin is not None and warning.origin == error.origin
    return is_same_fault and (warning.severity, error.severity) == ("warning", "error")


def _across_ranks(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Each rank has a GPU of its own, so one fault may be told with a different device on each."""
    kept: list[Finding] = []
    for finding in findings:
        index = next((index for index, other in enumerate(kept) if _on_other_ranks(finding, other)), None)
        if index is None:
            kept.append(finding)
            continue
        lower, higher = sorted((kept[index], finding), key=lambda one: one.ranks)
        kept[index] = replace(
            lower,
            count=lower.count + higher.count,
            ranks=tuple(sorted(lower.ranks + higher.ranks)),
            repaired=lower.repaired and higher.repaired,
        )
    return tuple(kept)


def _on_other_ranks(first: Finding, second: Finding) -> bool:
    def fault(finding: Finding) -> tuple[object, ...]:
        return finding.rule, finding.severity, finding.location, finding.origin

    return (
        bool(first.ranks and second.ranks)
        and set(first.ranks).isdisjoint(second.ranks)
        and fault(first) == fault(second)
    )
