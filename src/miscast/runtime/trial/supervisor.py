"""Runs one trial from the outside, so that there is a report and no loss however the program ends."""

import linecache
import math
import os
import re
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from miscast.model.findings import Finding, Report
from miscast.runtime import uploads
from miscast.runtime.interpreter.signals import FORWARDED_SIGNALS, STOP, handled_by, uninterrupted
from miscast.runtime.launch import debugger
from miscast.runtime.records import marks, snapshots
from miscast.runtime.records.events import Cut, Entry
from miscast.runtime.records.journal import read_entries
from miscast.runtime.records.plan import Plan, no_room, remove_folder
from miscast.runtime.session import verdict
from miscast.runtime.shadow.view import lies_in
from miscast.runtime.trial import caches, folders
from miscast.runtime.trial.folders import Changes
from miscast.runtime.trial.starting import Keeper, Process
from miscast.runtime.trial.terms import Terms

_MAY_BE_A_REFUSED_WRITE = (
    "If native code has said that permission was denied, the trial refused a write that it could not redirect. "
    "A new file by a relative path may work."
)
_SHORTEST_POLL, _LONGEST_POLL, _POLL_SHARE = 0.01, 0.1, 0.005  # a long run is not delayed by more than this share
_READY_ENTRIES = 1_000  # of the project, which are mirrored before the program starts


@dataclass
class Ending:
    """Filled in as the trial goes, so that what it found outlives an interruption of the supervisor."""

    status: int = -signal.SIGTERM
    timed_out: bool = False
    entries: list[Entry] = field(default_factory=list)
    report: Report = field(default_factory=Report)
    changes: Changes = field(default_factory=Changes)
    shown: list[Finding] = field(default_factory=list)  # before the debugger opened
    snapshot: bytes | None = None


class Supervisor:
    def __init__(self, plan: Plan, keep_in: str | None) -> None:
        """The plan's folder is replaced by the trial's own."""
        self.ending = Ending()
        self._plan = plan
        self._keep_in = None if plan.settings.dry else keep_in  # its files look like checkpoints, and hold no weights

    @contextmanager
    def prepared(self) -> Iterator[str]:
        """Gives the trial's folder. Afterwards that is gone, and `ending` is complete."""
        with ExitStack() as stack:
            with uninterrupted():
                try:
                    terms = self._prepare(stack)
                except OSError as error:
                    raise no_room(error) from None
            try:
                yield terms.folder
            finally:
                with uninterrupted():
                    self._close(terms)
                    stack.close()

    def run(
        self,
        start: Callable[[str], Keeper],
        seconds: float | None,
        *,
        forward_signals: bool,
        tick: Callable[[], None] = lambda: None,
    ) -> None:
        """`start` takes the trial's folder. `tick` is called often while the program runs."""
        with ExitStack() as stack:
            with uninterrupted():
                keeper, lifeline = start(self._plan.folder)
                stack.callback(os.close, lifeline)
                stack.callback(self._stop, keeper, lifeline)
            # Even one that was ignored when we started, since the program may set a handler for it.
            with handled_by(partial(_tell, lifeline), FORWARDED_SIGNALS if forward_signals else ()):
                if not self._wait(keeper, seconds, tick):
                    self.ending.timed_out = True
                    self.ending.entries.append(Entry(Cut("--timeout", stopped=True), time.time_ns(), time.time_ns()))

    def _stop(self, keeper: Process, lifeline: int) -> None:
        with uninterrupted():
            _tell(lifeline, STOP)
            self.ending.status = keeper.wait()

    def _wait(self, keeper: Process, seconds: float | None, tick: Callable[[], None]) -> bool:
        """Returns whether the program ended in time. Someone who is in the debugger has all the time they want."""
        began = time.monotonic()
        guard = _guard(self._plan.folder, keeper.pid)
        while keeper.poll() is None:
            safe_seconds = next(guard)
            tick()
            if (elapsed := time.monotonic() - began) > (seconds or math.inf) and not debugger.has_opened(
                self._plan.folder
            ):
                return False
            time.sleep(max(min(elapsed * _POLL_SHARE, safe_seconds, _LONGEST_POLL), _SHORTEST_POLL))
        return True

    def _prepare(self, stack: ExitStack) -> Terms:
        folder, lock = folders.make()
        stack.callback(os.close, lock)
        self._plan = plan = replace(self._plan, folder=folder)
        try:
            start = os.path.realpath(plan.start)
            downloads = caches.download_folders(start)
            stack.callback(_remove_if_unused, caches.create(list(downloads.values())), os.path.dirname(folder))
            os.mkdir(f"{folder}/tmp")
            environment = {"TMPDIR": f"{folder}/tmp", "PYTHONDONTWRITEBYTECODE": "1"}
            environment["WANDB_CACHE_DIR"] = f"{folder}/tmp/wandb"  # or its native helper logs to the terminal
            if "xet" in downloads:  # its native code would follow an HF_HOME that the program sets
                environment["HF_XET_CACHE"] = downloads["xet"]
            if not (allow_uploads := plan.settings.allow_uploads):
                environment |= uploads.offline_environment(os.environ)
            terms = Terms(folder, start, tuple(downloads.values()), environment, allow_uploads, self._keep_in)
            plan.save()
            terms.save()
            shadow = terms.shadow()
            shadow.create()
            shadow.enter(start)
            shadow.open_up(start, _READY_ENTRIES)
        except BaseException:
            remove_folder(folder)
            raise
        return terms

    def _close(self, terms: Terms) -> None:
        ending = self.ending
        try:
            ending.entries += read_entries(terms.folder)
            ending.report = verdict.conclude(ending.entries, ending.status, self._plan.settings)
            if ending.status == -signal.SIGABRT:
                ending.report = replace(ending.report, ending=(*ending.report.ending, _MAY_BE_A_REFUSED_WRITE))
            ending.shown = debugger.shown(terms.folder)
            ending.snapshot = snapshots.merged(terms.folder) if self._plan.settings.memory_snapshot else None
            _remember_sources(terms, ending.report)
        finally:
            ending.changes = changes = folders.close(terms)
        discarded = tuple(sorted(changes.removed if changes.kept_in else {*changes.written, *changes.removed}))
        discarded = _without_arguments(discarded, self._plan.program.arguments, terms.start)
        ending.report = replace(ending.report, discarded_files=discarded, kept_in=changes.kept_in)


def _guard(folder: str, keeper: int) -> Iterator[float]:
    """Looks after this machine's memory once it stands in for a GPU's. Gives the seconds until the next look is due."""
    while not marks.has(folder, marks.VIRTUAL_GPU):
        yield math.inf
    with suppress(Exception):  # on a system that does not tell, the trial goes on unguarded
        from miscast.runtime.headroom.guard import Guard

        guard = Guard(folder, keeper, spares_it=True)
        while not guard.finds_danger():
            yield guard.wait
        guard.stop_run()
    while True:
        yield math.inf


def _tell(lifeline: int, number: int) -> None:
    with suppress(BrokenPipeError):  # the keeper has ended
        os.write(lifeline, bytes([number]))


def _remember_sources(terms: Terms, report: Report) -> None:
    """A finding may lie in a file that the program wrote itself, which is about to go."""
    shadow = terms.shadow()
    spans = [span for each in report.findings for span in (each.location, each.origin, *each.stack) if span]
    for name in {span.file for span in spans}:
        with suppress(OSError):
            if (place := shadow.locate(name)).is_own and (lines := linecache.getlines(place.path)):
                linecache.cache[name] = (0, None, lines, name)


def _without_arguments(names: tuple[str, ...], arguments: tuple[str, ...], start: str) -> tuple[str, ...]:
    """A program may name a file after an argument, and no report repeats those."""
    values = {word.rpartition("=")[2].removeprefix(start).strip("./") for word in arguments}
    secrets = [
        re.escape(value) for value in sorted(values, key=len, reverse=True) if len(value) > 3 and value[0] != "-"
    ]
    if not secrets:
        return names
    pattern = re.compile("|".join(secrets))
    split = ((start, name[len(start) :]) if lies_in(name, start) else ("", name) for name in names)
    return tuple(dict.fromkeys(folder + pattern.sub("...", rest) for folder, rest in split))


def _remove_if_unused(made: list[str], parent: str) -> None:
    """Another trial's kernel guard may name them."""
    if not folders.trials_in(parent):
        for folder in made:
            with suppress(OSError):
                os.rmdir(folder)
