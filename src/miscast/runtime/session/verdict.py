"""How a run ended, from its events and the program's exit status."""

import signal
from collections.abc import Iterator, Sequence
from dataclasses import replace

from miscast.model.findings import Outcome, Report, Unchecked
from miscast.model.progress import Progress
from miscast.model.settings import Limit, Settings
from miscast.report.text_format import counted
from miscast.runtime.interpreter.signals import ENDING_SIGNALS
from miscast.runtime.records.events import (
    Crash,
    Cut,
    Disclosure,
    Disconnected,
    Entry,
    Excuse,
    Exit,
    Failure,
    GaveUp,
    HostIsFull,
    LostChild,
    Signalled,
    Traced,
    Uncaught,
    crowds,
    furthest,
    last_batch_behind,
    summarise,
)


def conclude(entries: Sequence[Entry], status: int, settings: Settings) -> Report:
    """The whole report. `status` is the program's, negative for a signal."""
    ordered = sorted(entries, key=lambda entry: entry.first_ns)
    if (progress := furthest(ordered)) and settings.max_steps:
        settings = replace(settings, max_steps=settings.max_steps + progress.extra_steps)
    report, run = summarise(ordered), _Run(ordered, status, settings)
    outcome = run.outcome(report)
    ending = [
        *run.how_it_ended(outcome, report),
        *(run.shortened_passes() if outcome in ("finished", "stopped") else ()),
        *(run.pretence(report) if outcome in ("finished", "stopped") else ()),
        *(run.idle_limits() if outcome == "finished" or run.was_stopped_by_limit else ()),
        *(run.disclosures() if outcome in ("finished", "stopped") else ()),
    ]
    report = replace(report, outcome=outcome, ending=tuple(ending))
    if outcome in ("finished", "stopped"):
        gaps = (*run.lost_threads_and_children(), *run.failures_after_the_stop(), *run.early_timeout(report))
        report = replace(report, unchecked=(*report.unchecked, *gaps))
    if outcome != "finished" and report.findings:
        report = _without_early_notes(report, run.events)
    if run.cuts and outcome in ("finished", "stopped"):
        from miscast.runtime.coverage.unreached import unreached

        report = replace(report, unreached=unreached(run.events, report.versions))
    if progress:
        report = replace(report, steps=min(progress.steps, settings.max_steps or progress.steps))
    if settings.counts_memory:
        from miscast.runtime.session.fitting import with_verdict

        is_dry = settings.dry and "torch" in report.versions
        report = with_verdict(replace(report, dry=is_dry), progress or Progress(), run.cuts, settings, crowds(ordered))
    return report


def _without_early_notes(report: Report, events: Sequence[object]) -> Report:
    """A program that did not reach its end may have been about to use the GPU."""
    from miscast.rules.device import gpu_unused

    notes = [finding for finding in report.findings if finding.rule == gpu_unused.RULE.name]
    paths = [span.file for note in notes for span in (note.location, note.origin) if span]
    if notes and gpu_unused.places_tensors([*paths, *(each.path for each in events if isinstance(each, Traced))]):
        return replace(report, findings=tuple(finding for finding in report.findings if finding not in notes))
    return report


def cut_short(number: int) -> str:
    return f"The run was cut short by {_signal_name(number)}."


def host_is_full(settings: Settings) -> str:
    return f"The program was stopped, since it was about to exhaust this machine's memory. {_way_out(settings)}"


def _way_out(settings: Settings) -> str:
    if settings.dry:
        return "A dry run still holds the data that the program loads, so try less of it."
    command = "`miscast check` without --no-dry" if settings.is_check else "`miscast check`"
    return f"{command} tries the job at its real size, and computes no large tensor."


def _signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


class _Run:
    def __init__(self, entries: Sequence[Entry], status: int, settings: Settings) -> None:
        self._status, self._settings = status, settings
        self._batches = counted(settings.max_batches or 0, "batch", "es")
        self._steps = counted(settings.max_steps or 0, "step")
        self._progress = furthest(entries)
        self.events = events = [entry.event for entry in entries]
        self.cuts = [event for event in events if isinstance(event, Cut)]
        self._stop = next((cut for cut in self.cuts if cut.stopped), None)
        self.was_stopped_by_limit = self._stop is not None
        stopped_at = events.index(self._stop) if self._stop else len(events)
        self._before_the_stop = entries[:stopped_at]
        self._exit = next((event for event in events[:stopped_at] if isinstance(event, Exit)), None)
        if self._stop and self._stop.limit == "--timeout" and self._exit:  # it had failed, and only lingered
            self._status, self._stop = self._exit.status, None
        self._failures = [event for event in events[:stopped_at] if isinstance(event, Failure)]
        self._later_failures = [event for event in events[stopped_at:] if isinstance(event, Failure)]
        self._had_crashed = any(isinstance(event, Crash) for event in events[:stopped_at])
        self._signal = next((event.number for event in events[:stopped_at] if isinstance(event, Signalled)), None)
        self._filled_the_host = any(isinstance(event, HostIsFull) for event in events)
        self._is_excused = any(isinstance(event, Excuse) and event.uncaught for event in events)

    def outcome(self, report: Report) -> Outcome:
        if self._filled_the_host:
            return "failed"
        has_own_error = _has_fatal_finding(report) or any(not failure.is_secondhand for failure in self._failures)
        # A program may answer the signal of a timeout with any status, or die of it.
        if self._stop and (self._stop.limit == "--timeout" or self._status == 0):
            return "failed" if self._had_crashed and has_own_error else "stopped"
        if -self._status in ENDING_SIGNALS or (self._signal and self._status > 0 and not has_own_error):
            return "interrupted"
        if self._status == 0:
            return "finished"
        return "stopped" if (self._stop or self._is_excused) and self._status > 0 and not has_own_error else "failed"

    def how_it_ended(self, outcome: Outcome, report: Report) -> Iterator[str]:
        if self._filled_the_host:
            yield host_is_full(self._settings)
        elif outcome == "stopped":
            yield self._reason_for_stop()
        elif self._status < 0:
            yield cut_short(-self._status)
        elif outcome == "interrupted" and self._signal:
            yield cut_short(self._signal)
        elif outcome == "failed" and not _has_fatal_finding(report):
            has_crashed = not self._status or (self._had_crashed and self.was_stopped_by_limit)
            yield "The program crashed." if has_crashed else f"The program exited with status {self._status}."
            yield from self._suspicion(report)
        if self.was_stopped_by_limit and self._stop is None:
            yield f"--timeout ended what was still running after {self._settings.timeout} s."

    def disclosures(self) -> Iterator[str]:
        yield from dict.fromkeys(event.sentence for event in self.events if isinstance(event, Disclosure))

    def shortened_passes(self) -> Iterator[str]:
        if any(cut.limit == "--max-batches" and not cut.told for cut in self.cuts):
            spared = ", or as many as it needed" if self._was_spared() else ""
            yield f"--max-batches cut at least one pass over the data to {self._batches}{spared}."
        yield from dict.fromkeys(cut.told for cut in self.cuts if cut.told and not cut.stopped)

    def pretence(self, report: Report) -> Iterator[str]:
        if "torch" in report.versions or not {"tensorflow", "jax"} & report.versions.keys():
            return
        if report.virtual:
            yield "Placement on devices was not simulated."
        elif report.device == "cpu" and self._settings.virtual in ("auto", "cuda") and not report.findings:
            yield "The program asked for no GPU, so a virtual one would have added no checks."

    def _was_spared(self) -> bool:
        return any(cut.shortfall and cut.shortfall.batches > (self._settings.max_batches or 0) for cut in self.cuts)

    def early_timeout(self, report: Report) -> Iterator[Unchecked]:
        if self._stop and self._stop.limit == "--timeout" and not (report.versions or self._stop.told):
            yield Unchecked("--timeout stopped the program before it had imported a framework, so nothing was checked")

    def lost_threads_and_children(self) -> Iterator[Unchecked]:
        for place in dict.fromkeys(each.location for each in self._failures if not each.is_secondhand):
            if place:
                yield Unchecked("an error ended a thread or a child process, so the rest of that did not run", place)
        for entry in self._before_the_stop:
            if isinstance(child := entry.event, LostChild) and not self._is_told_otherwise(child, entry.last_ns):
                status = child.status
                how = f"was killed by {_signal_name(-status)}" if status < 0 else f"exited with status {status}"
                yield Unchecked(f"a child process {how}, so the rest of its work was not checked", child.place)

    def _is_told_otherwise(self, child: LostChild, ended_ns: int) -> bool:
        """Whether the report has an error from the child's lifetime. A shell or a launcher may stand between them."""
        return child.status > 0 and any(
            child.started_ns <= entry.last_ns and entry.first_ns <= ended_ns and _is_reported_error(entry.event)
            for entry in self._before_the_stop
        )

    def idle_limits(self) -> Iterator[str]:
        settings = self._settings
        reasons: dict[Limit, str] = {
            "--max-batches": f"no pass over a data loader went beyond {self._batches}",
            "--max-steps": f"the program did not go beyond {self._steps}",
            "--timeout": f"the run ended within {settings.timeout} s",
        }
        for limit in settings.limits:
            is_asked_for = not settings.is_check or limit == "--timeout"
            if is_asked_for and all(cut.limit != limit for cut in self.cuts):
                yield f"{limit} cut nothing: {reasons[limit]}."

    def failures_after_the_stop(self) -> Iterator[Unchecked]:
        """A `finally`, or the parent of the processes that were stopped, may count on what never happened."""
        failure = next((each for each in self._later_failures if not each.is_secondhand), None)
        if self._stop and failure:
            message = f"the program failed after {self._stop.limit} had stopped it, probably for that reason"
            yield Unchecked(message, failure.location)

    def _reason_for_stop(self) -> str:
        if self._stop is None:
            return (
                "The program stopped at something that miscast could not check or allow, so the rest was not checked."
            )
        if self._stop.told:
            return self._stop.told
        if self._stop.limit == "--timeout":
            return f"--timeout stopped the program after {self._settings.timeout} s."
        if self._progress and self._progress.steps < (self._settings.max_steps or 0):
            return "--max-steps stopped the program in a long loop that took no step."
        return f"--max-steps stopped the program after {self._steps}."

    def _suspicion(self, report: Report) -> Iterator[str]:
        """A limit can be the cause only of what came after it took effect."""
        if caught := next((event for event in self.events if isinstance(event, GaveUp)), None):
            article = "an" if caught.rule[0] in "aeiou" else "a"
            yield (
                f"It gave up after catching {article} `{caught.rule}` error, and what it catches is no finding. "
                "End that handler with `raise`, to have the error explained and fixed."
            )
            return
        failure = next((each for each in reversed(self._failures) if not each.is_secondhand), None)
        if failure and failure.lacked_memory and report.virtual and "torch" in report.versions:
            yield f"This machine's memory ran out, which says nothing about a GPU's. {_way_out(self._settings)}"
            return
        if failure and failure.stand_in and not self._settings.stand_ins and self._settings.virtual in ("auto", "cuda"):
            yield f"It needs {failure.stand_in}, which is only for real GPUs. Add `--stand-in {failure.stand_in}`."
            return
        if failure and failure.missing:
            package, interpreter = failure.missing
            yield (
                f"`{package}` is not installed for {interpreter}. If your packages are in another environment, "
                "install miscast there and use its `python -m miscast`."
            )
            return
        earlier = self.events[: self.events.index(failure)] if failure else self.events
        if not failure and any(isinstance(event, Disconnected) for event in earlier):  # an error would have said so
            yield "A connection that the trial refused may be the cause; `--allow-uploads` lets it out."
        if failure and (last := last_batch_behind(self._before_the_stop, failure.sizes)):
            yield f"The last batch may be the cause: {last.told}."
        elif cuts := [event for event in earlier if isinstance(event, Cut) and event.limit != "--timeout"]:
            is_likely = failure and any(cut.shortfall and cut.shortfall.explains(failure.sizes) for cut in cuts)
            verb = "is probably" if is_likely else "may be"
            advice = "try a higher one, and as many --max-steps" if self._settings.is_check else "try without it"
            yield f"{cuts[0].limit} {verb} the cause, since it cut a pass over the data short; {advice}."


def _is_reported_error(event: object) -> bool:
    if isinstance(event, Failure):
        return event.location is not None and not event.is_secondhand
    return isinstance(event, Uncaught) or (isinstance(event, Excuse) and event.uncaught)


def _has_fatal_finding(report: Report) -> bool:
    return any(finding.severity == "error" and not finding.repaired for finding in report.findings)
