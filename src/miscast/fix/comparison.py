"""Compares what a patched run computed with what its reference did."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from miscast.fix import printed
from miscast.fix.results import Results, Series
from miscast.model import dtypes
from miscast.model.places import Span
from miscast.model.results import Digest
from miscast.report.text_format import counted
from miscast.rules.shared import wording

_TOLERANCES = {"bfloat16": 3e-2, "float16": 4e-3, "float64": 1e-10, "complex128": 1e-10}
_USUAL_TOLERANCE = 1e-4
# A patch may put this many times the reference's bytes on the GPU, and this many more.
_GPU_FACTOR, _GPU_SLACK = 4, 1 << 14

Line = tuple[str, int]


@dataclass(frozen=True)
class Difference:
    reason: str
    line: Line | None = None


@dataclass(frozen=True)
class Comparison:
    reference: Results
    patched: Results
    computed_in: Collection[str] = ()  # the dtypes that the repaired calls met
    edited: Collection[Line] = ()  # lines that may rightly read their tensors more or less often
    is_whole: bool = True  # the reference ran to the end, so the patched run has nothing to add
    minds_dtypes: bool = False  # what the program reads, prints and saves has to keep its dtype too

    def of_values(self) -> Difference | None:
        """The first in the order of the run."""
        ours, theirs = self.reference.digests, self.patched.digests
        uneven = self._uneven_series()
        for (series, ordinal), before in ours.items():
            line = series.file, series.line
            if series in uneven and line in self.edited:
                continue
            after = theirs.get((series, ordinal))
            if after is None and (series in uneven or series.channel in ("loss", "parameters")):
                return Difference(f"it changes how often {_place(series)} runs", line)
            if after is not None and (how := self._change(series, before, after)) is not None:
                return Difference(f"it changes {_subject(series)}{how}", line)
        extra = next((series for series in uneven if (series.file, series.line) not in self.edited), None)
        return Difference(f"it changes how often {_place(extra)} runs") if extra else None

    def first_apart(self) -> Series | None:
        """Where two runs of one program part. If that is in a repaired call, the call got other operands."""
        theirs = self.patched.digests
        pairs = ((key[0], before, theirs[key]) for key, before in self.reference.digests.items() if key in theirs)
        # Until something has agreed, one of the two may be computing under autocast.
        judge = replace(self, computed_in=("bfloat16",))
        for series, before, after in pairs:
            if (before.dtype, before.size) != (after.dtype, after.size):
                return None
            if judge._change(series, before, after) is not None:
                return series
            if self._change(series, before, after) is not None:
                return None
            judge = self
        return None

    def of_output(self, repeated: Results | None = None) -> Difference | None:
        """Numbers that the reference prints otherwise when it is `repeated` are left out."""
        ours, theirs = self.reference.printed, self.patched.printed
        again = ours if repeated is None else repeated.printed
        if len(again) != len(ours):
            return None
        tolerance = _tolerance([*self.computed_in, "float32"])
        is_uneven = len(theirs) < len(ours) or (self.is_whole and len(theirs) > len(ours))
        steady = ((one, other) for one, other, same in zip(ours, theirs, again, strict=False) if one == same)
        if is_uneven or not all(self._prints_alike(one, other, tolerance) for one, other in steady):
            return Difference("it changes the numbers that the program prints")
        return None

    def of_memory(self) -> Difference | None:
        before, after = self.reference.gpu_bytes, self.patched.gpu_bytes
        if self.is_whole and after > _GPU_FACTOR * before + _GPU_SLACK:
            return Difference(f"it puts {after:,} bytes of data on the GPU, where the reference needs {before:,}")
        return None

    def of_updates(self) -> Difference | None:
        if self.is_whole and self.patched.updated_twice > self.reference.updated_twice:
            return Difference("it makes the optimizers update some parameters twice")
        return None

    def may_train_more(self) -> bool:
        """Whether an optimizer steps more parameters than before, or the gradients are used in a way we cannot see."""
        before, after = (sum(each.sizes("parameters")) for each in (self.reference, self.patched))
        return after > before or (not after and any(self.patched.sizes("gradients")))

    def extent(self) -> str:
        """What the two runs both have, as "3 losses and 12 parameters". Empty if they have nothing."""
        tally = Counter(series.channel for series, _ in self.reference.digests.keys() & self.patched.digests.keys())
        trained, graded = self.reference.sizes("parameters"), self.reference.sizes("gradients")
        losses, values = tally["loss"], tally["call"] + tally["value"] + tally["saved"]
        numbers = 0 if values else min(len(self.reference.printed), len(self.patched.printed))
        parts = [
            *([f"{losses} loss{'es' * (losses > 1)}"] if losses else []),
            *([counted(values, "other value" if losses else "value")] if values else []),
            *([counted(numbers, "printed number")] if numbers else []),
            *([counted(sum(trained), "parameter")] if sum(trained) else []),
            *([counted(max(graded), "gradient")] if sum(graded) and not sum(trained) else []),
        ]
        return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))

    def _prints_alike(self, one: str, other: str, tolerance: float) -> bool:
        if self.minds_dtypes and not printed.look_alike(one, other):
            return False
        rounding = 1.01 * max(printed.last_digit(one), printed.last_digit(other))
        return one == other or _is_close(float(one), float(other), rounding + min(tolerance * abs(float(one)), 0.5))

    def _uneven_series(self) -> set[Series]:
        """Those that both runs have, at different lengths. An edit may well replace one way to read with another."""
        ours, theirs = (Counter(series for series, _ in each.digests) for each in (self.reference, self.patched))
        return {
            series
            for series in ours.keys() & theirs.keys()
            if series.channel != "call"
            and (theirs[series] < ours[series] or (self.is_whole and theirs[series] > ours[series]))
        }

    def _change(self, series: Series, before: Digest, after: Digest) -> str | None:
        """None if the two are alike, and otherwise the end of a sentence on how they are not."""
        is_per_tensor = series.channel in ("gradients", "parameters")
        if before.size != after.size:
            return f": {after.size} tensors where there were {before.size}" if is_per_tensor else ""
        tolerance = _tolerance([*self.computed_in, before.dtype, after.dtype])
        is_given_out = series.channel in ("value", "saved") and (series.file, series.line) not in self.edited
        if self.minds_dtypes and is_given_out and before.dtype != after.dtype:
            return f": {before.dtype} becomes {after.dtype}"
        is_exact = not is_per_tensor and before.checksum is not None and _holds_counts(before, after)
        # Relative to 1.7e9, a timestamp that loses a minute has hardly changed.
        cap = 0.5 if before.dtype == "float64" != after.dtype else math.inf
        for one, other in zip(before.picked, after.picked, strict=False):
            if not _is_close(one, other, 0 if is_exact else min(tolerance * max(abs(one), before.typical), cap)):
                return "" if is_per_tensor else f": {one:.12g} becomes {other:.12g}"
        if before.non_finite != after.non_finite or (is_exact and before.checksum != after.checksum):
            return ""
        pairs = zip(before.summary, after.summary, strict=False)
        is_alike = all(_is_close(one, other, tolerance * max(abs(one), before.typical)) for one, other in pairs)
        return None if is_alike else ""


def _holds_counts(before: Digest, after: Digest) -> bool:
    """Whether whole numbers are ids or counts, and no floats that happen to be whole, as all large ones are."""
    if not (dtypes.is_float(before.dtype) or dtypes.is_complex(before.dtype)):
        return True
    is_narrowed = dtypes.is_narrower_float(after.dtype, before.dtype) or not dtypes.is_float(after.dtype)
    return is_narrowed and after.checksum is not None


def _tolerance(names: Iterable[str]) -> float:
    inexact = (name for name in names if dtypes.is_float(name) or dtypes.is_complex(name))
    return max((_TOLERANCES.get(name, _USUAL_TOLERANCE) for name in inexact), default=0.0)


def _is_close(one: float, other: float, allowed: float) -> bool:
    if not (math.isfinite(one) and math.isfinite(other)):
        return one == other or (math.isnan(one) and math.isnan(other))
    return abs(one - other) <= allowed


def _place(series: Series) -> str:
    return wording.place(Span(series.file, series.line, 0, series.line, 0))


def _subject(series: Series) -> str:
    what = {
        "call": f"the result of `{series.operation.strip('_')}`",
        "value": "a value that is read",
        "loss": "the loss",
        "gradients": "the gradients",
        "parameters": "what is trained",
        "saved": "what is saved",
    }
    return f"{what[series.channel]} at {_place(series)}"
