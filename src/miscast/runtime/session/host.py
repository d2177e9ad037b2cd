"""One process's part of a watched run: the host that framework adapters report to."""

import atexit
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn
from zlib import crc32

from miscast.frameworks.common.patches import Patches
from miscast.model.findings import InternalError, Note, Report, Unchecked
from miscast.model.memory import GpuMemory
from miscast.model.places import Span
from miscast.model.progress import Progress
from miscast.model.settings import Settings
from miscast.model.shortfalls import Shortfall
from miscast.runtime.interpreter import tracebacks
from miscast.runtime.interpreter.imports import own_imports
from miscast.runtime.records import marks, snapshots
from miscast.runtime.records.events import Blind, Cut, Disclosure, Excuse, Framework, LastBatch, Notice, summarise
from miscast.runtime.records.journal import Journal
from miscast.runtime.session.adapters import Adapters
from miscast.runtime.session.faults import Faults
from miscast.source import ownership
from miscast.source.positions import span_of
from miscast.source.sites import Site, here

if TYPE_CHECKING:
    from miscast.model.evidence import Evidence
    from miscast.model.verdicts import Repair, Verdict

MAX_VERDICTS = 1024


class Session:
    def __init__(self, settings: Settings, journal: Journal) -> None:
        self.settings = settings
        self.on_finding: Callable[[], None] | None = None
        self.whole_run = self  # a `watch` inside a run has a session of its own, but the limits are the run's
        self.adapters = Adapters(self, self.guarded, self.record_lines)
        self._verdicts: dict[int, tuple[Evidence, Verdict | None, bool]] = {}
        self._notices: set[str] = set()
        self.cut_at: set[Site] = set()  # where the program asked for a batch that a limit withheld
        self._at_end: list[Callable[[], None]] = []
        self._patches = Patches()
        self.begin(journal)

    def begin(self, journal: Journal) -> None:
        """Forget what has been found so far."""
        self.journal, self.faults = journal, Faults(journal, self.adapters.rank)

    def start(self) -> None:
        ownership.assign(self.settings.user_packages, self.settings.library_paths)
        self.adapters.start()
        if self.settings.stand_ins:
            with self.guarded(), own_imports():
                from miscast.runtime.session import stand_ins

                stand_ins.install(self._patches, self.settings)
        if self.settings.is_check and self.settings.max_batches:
            with self.guarded(), own_imports():
                from miscast.frameworks.common import episodes

                episodes.limit(self._patches, self)

    def stop(self) -> None:
        self.settle()
        self._at_end.clear()
        atexit.unregister(self.settle)
        self.adapters.stop()
        self._patches.undo()

    def at_end(self, callback: Callable[[], None]) -> None:
        if not self._at_end:
            atexit.register(self.settle)
        self._at_end.append(callback)

    def settle(self) -> None:
        """Have the adapters record what they have kept to themselves."""
        for callback in self._at_end:
            with self.guarded():
                callback()

    def stand_in_for(self, outer: "Session") -> None:
        self.whole_run = outer.whole_run
        if self.settings.follows_lines:
            self.whole_run.journal.add(Blind())  # the children that start from now on record their lines elsewhere

    def record_lines(self) -> None:
        """Under a limit or `fix`, note which of the user's lines run. No tensor code can run before its framework."""
        if self.settings.follows_lines and self.whole_run is self:
            with self.guarded(), own_imports():
                from miscast.runtime.coverage import following

                following.start(self.journal.folder, has_user_packages=bool(self.settings.user_packages))

    def continue_in_fork(self) -> None:
        """What was found before the fork is the parent's to report."""
        self.begin(Journal(self.journal.folder))
        self.on_finding = None

    def report(self) -> Report:
        self.settle()
        return summarise(self.journal.entries())

    def judge(self, evidence: "Evidence", error: BaseException | None = None) -> "Repair | None":
        try:
            return self._judge(evidence, error)
        except Exception as fault:
            self.internal_error(fault)
            return None

    def revise(self, evidence: "Evidence") -> None:
        with self.guarded():
            if verdict := self.verdict_on(evidence):
                self.faults.revise(verdict.finding)

    def unchecked(self, message: str) -> None:
        with self.guarded():
            site = here()
            if not self.journal.is_full:
                self.journal.count((message, site), lambda: Unchecked(message, span_of(site) if site else None))

    def unchecked_at(self, message: str, place: Span | None) -> None:
        with self.guarded():
            if not self.journal.is_full:
                self.journal.count((message, place), lambda: Unchecked(message, place))

    def disclose(self, sentence: str) -> None:
        with self.guarded():
            self.journal.note(Disclosure(sentence), (Disclosure, sentence))

    def excuse(self, error: BaseException, message: str) -> None:
        if here() is None:  # it has unwound the program's frames already
            self.journal.note(Unchecked(message, next(iter(tracebacks.user_stack(error)), None)))
        else:
            self.unchecked(message)
        self.whole_run.journal.note(Excuse(tracebacks.text_of(error) or type(error).__name__))

    def cut_pass(self, shortfall: Shortfall | None = None, told: str | None = None) -> None:
        if shortfall and (site := here()):
            self.cut_at.add(site)
        self.whole_run.journal.note(Cut("--max-batches", shortfall=shortfall, told=told))

    def note_last_batch(self, rows: int, full_rows: int, is_given: bool) -> None:
        site = here()
        self.whole_run.journal.note(LastBatch(rows, full_rows, is_given, span_of(site) if site else None))

    def stop_program(self, told: str | None = None) -> NoReturn:
        self.settle()
        self.whole_run.journal.add(Cut("--max-steps", stopped=True, told=told))
        with own_imports():
            from miscast.runtime.session import stopping

            stopping.begin(self.whole_run.journal.folder)
        raise SystemExit(0)

    def limit_if_late(self, steps_done: int) -> int | None:
        if not (steps_done and self.settings.last_step_at and time.time() > self.settings.last_step_at):
            return None
        from miscast.frameworks.common import recording
        from miscast.model.results import Held

        recording.recorder.write(Held(steps_done))
        return steps_done

    def notice(self, message: str) -> None:
        if message in self._notices:
            return
        self._notices.add(message)
        self.journal.add(Notice(message))
        with suppress(OSError, ValueError):
            # Fails if another process of the run has said it already.
            os.mkdir(os.path.join(self.journal.folder, f"notice-{crc32(ascii(message).encode())}"))
            print(f"miscast: {message}", file=sys.stderr)

    def internal_error(self, error: BaseException) -> None:
        with suppress(Exception), own_imports():
            message = tracebacks.summary_of(error)
            if not self.journal.is_full:
                self.journal.count(message, lambda: InternalError(message, tracebacks.traceback_of(error)))

    def describe_run(self, versions: dict[str, str], device: str, virtual: bool) -> None:
        self.journal.add(Framework(versions, device, virtual), (Framework, virtual, *versions))
        if virtual and "torch" in versions:
            marks.leave(self.whole_run.journal.folder, marks.VIRTUAL_GPU)

    def record_progress(self, progress: Progress) -> None:
        self.whole_run.journal.update(progress, Progress)

    def record_memory(self, memory: GpuMemory) -> None:
        self.journal.update(memory, (GpuMemory, memory.device))

    def record_snapshot(self, snapshot: dict[str, Any]) -> None:
        snapshots.save(self.journal.folder, self.journal.process, snapshot)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """A slip of ours inside goes into the report, and not to the program."""
        try:
            yield
        except Exception as fault:
            self.internal_error(fault)

    def verdict_on(self, evidence: "Evidence") -> "Verdict | None":
        return self._judged(evidence)[0]

    def _judged(self, evidence: "Evidence") -> "tuple[Verdict | None, bool]":
        known = self._verdicts.get(id(evidence))
        if known is None:
            if len(self._verdicts) >= MAX_VERDICTS:
                self._verdicts.clear()
            verdict, is_known = None, False
            with self.guarded(), own_imports():
                from miscast.runtime.session import judging

                verdict, is_known = judging.verdict_on(evidence, self.settings, self.whole_run.journal)
            known = self._verdicts[id(evidence)] = evidence, verdict, is_known
        return known[1:]

    def _judge(self, evidence: "Evidence", error: BaseException | None) -> "Repair | None":
        verdict, is_known = self._judged(evidence)
        if verdict is None:
            if error is not None:
                self.faults.forget_namesake(error)
                self.faults.withheld = tracebacks.text_of(error) if is_known else None
            return None
        finding, goes_on = verdict.finding, error is not None and self.settings.keep_going
        repair = verdict.repair if goes_on else None
        if error is None or repair is not None:
            self.faults.record(finding, repaired=repair is not None)
            if self.on_finding:
                self.on_finding()
        elif goes_on and verdict.refusal:
            finding = replace(
                finding, notes=(*finding.notes, Note(f"not repaired: {verdict.refusal}", is_refusal=True))
            )
        if error is not None:
            self.faults.hold(finding, error, repaired=repair is not None)
        return repair
