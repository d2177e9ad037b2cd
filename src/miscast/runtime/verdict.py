"""How a run ended, from its events and the program's exit status."""

from collections.abc import Sequence
from dataclasses import replace

from miscast.model.findings import Outcome, Report
from miscast.model.settings import Settings
from miscast.runtime.events import Cut, Entry, Excuse, summarise
from miscast.runtime.signals import ENDING_SIGNALS


def conclude(entries: Sequence[Entry], status: int, settings: Settings) -> Report:
    """The whole report. `status` is the program's, negative for a signal."""
    report = summarise(entries)
    return replace(report, outcome=_outcome(entries, status))


def _outcome(entries: Sequence[Entry], status: int) -> Outcome:
    for event in (entry.event for entry in entries):
        if (isinstance(event, Cut) and event.stopped) or (isinstance(event, Excuse) and event.uncaught):
            return "stopped"
    if -status in ENDING_SIGNALS:
        return "interrupted"
    return "failed" if status else "finished"
