"""What one run computed, by the positions in the original files, so that two runs line up."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from miscast.fix.patch import Patch
from miscast.model.results import Channel, Digest, Held, Peak, Record, Sample, Slip, UpdatedTwice


class Series(NamedTuple):
    """The results of one kind that one line gives, time after time."""

    channel: Channel
    operation: str
    file: str
    line: int
    process: str


@dataclass(frozen=True)
class Results:
    digests: dict[tuple[Series, int], Digest] = field(default_factory=dict)  # by ordinal, in the order of the run
    printed: tuple[str, ...] = ()  # the numbers in its output
    gpu_bytes: int = 0
    updated_twice: int = 0
    held_at: int | None = None  # the steps after which a long run was stopped
    slips: tuple[Slip, ...] = ()

    @property
    def calls(self) -> frozenset[tuple[str, int]]:
        """What later runs have to record, for `Settings.recorded_calls`."""
        return frozenset((series.operation, ordinal) for series, ordinal in self.digests if series.channel == "call")

    def sizes(self, channel: Channel) -> list[int]:
        """Of the last digest in each series."""
        return list({key[0]: each.size for key, each in self.digests.items() if key[0].channel == channel}.values())


def results_of(records: Iterable[Record], printed: tuple[str, ...], patch: Patch) -> Results:
    digests: dict[tuple[Series, int], Digest] = {}
    gpu_bytes = updated_twice = 0
    held, slips = [], []
    original = cache(patch.original_span)
    for record in records:
        if isinstance(record, Sample):
            place = original(record.place)
            series = Series(record.channel, record.operation, place.file, place.line, record.process)
            digests.setdefault((series, record.ordinal), record.digest)
        elif isinstance(record, Peak):
            gpu_bytes = max(gpu_bytes, record.size)
        elif isinstance(record, UpdatedTwice):
            updated_twice = max(updated_twice, record.count)
        elif isinstance(record, Held):
            held.append(record.steps)
        elif isinstance(record, Slip):
            slips.append(replace(record, places=tuple(map(original, record.places))))
    return Results(digests, printed, gpu_bytes, updated_twice, min(held, default=None), tuple(slips))
