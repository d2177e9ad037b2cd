"""One process's part of a watched run: the host that framework adapters report to."""

import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from time import time_ns
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from miscast.model.findings import Finding, InternalError, Note, Report, Unchecked
from miscast.model.settings import Limit, Settings
from miscast.model.shortfalls import Shortfall
from miscast.runtime.interpreter import tracebacks
from miscast.runtime.interpreter.imports import own_imports
from miscast.runtime.records.events import (
    Blind,
    Cut,
    Event,
    Excuse,
    Framework,
    GaveUp,
    Notice,
    Raised,
    Seen,
    Uncaught,
    cause_of,
    summarise,
)
from miscast.runtime.records.journal import Journal
from miscast.source import ownership
from miscast.source.cells import CELLS
from miscast.source.positions import span_of
from miscast.source.sites import here

if TYPE_CHECKING:
    from miscast.frameworks.common.protocol import Adapter
    from miscast.model.evidence import Evidence
    from miscast.model.verdicts import Repair, Verdict

ADAPTERS = {
    "torch": "miscast.frameworks.pytorch.adapter:PyTorchAdapter",
    "jax": "miscast.frameworks.jax.adapter:JaxAdapter",
    "tensorflow": "miscast.frameworks.tensorflow.adapter:TensorFlowAdapter",
    "keras": "miscast.frameworks.keras.adapter:KerasAdapter",
}
MAX_PENDING = 64
MAX_VERDICTS = 1024


class _Pending(NamedTuple):
    finding: Finding
    rank: int | None
    counted: bool
    when: int
    error_id: int  # not the error itself, whose frames would keep tensors alive


class Session:
    def __init__(self, settings: Settings, journal: Journal | None = None) -> None:
        self.settings = settings
        self.journal = journal or Journal()
        self.on_finding: Callable[[], None] | None = None
        self.is_running = False
        self._whole_run = self  # a `watch` inside a run has a session of its own, but the limits are the run's
        self._recent: dict[object, Seen | Uncaught] = {}  # by cause
        self._adapters: list[Adapter] = []
        self._awaited: set[str] = set()
        self._pending: dict[str, _Pending] = {}  # by message, oldest first
        self._verdicts: dict[int, tuple[Evidence, Verdict | None]] = {}
        self._notices: set[str] = set()

    def start(self) -> None:
        import wrapt

        self.is_running = True
        ownership.assign(self.settings.user_packages, self.settings.library_paths)
        for framework, adapter in ADAPTERS.items():
            if adapter not in self._awaited:  # a session that was paused may still be waiting
                self._awaited.add(adapter)
                wrapt.register_post_import_hook(partial(self._adapt, adapter), framework)

    def stand_in_for(self, outer: "Session") -> None:
        self._whole_run = outer._whole_run
        if self.settings.follows_lines:
            self._tell_run(Blind())  # the children that start from now on record their lines elsewhere

    def record_lines(self) -> None:
        """Under a limit or `fix`, note which of the user's lines run. No tensor code can run before its framework."""
        if self.settings.follows_lines and self.journal.folder and self._whole_run is self:
            with self._guarded(), own_imports():
                from miscast.runtime.coverage import following

                following.start(self.journal.folder, has_user_packages=bool(self.settings.user_packages))

    def stop(self) -> None:
        self.is_running = False
        while self._adapters:
            with self._guarded():
                self._adapters.pop().uninstall()

    def continue_in_fork(self) -> None:
        """What was found before the fork is the parent's to report."""
        self.journal = Journal(self.journal.folder)
        self.on_finding = None
        self._pending = {}

    def begin_again(self, journal: Journal) -> None:
        """Forget what has been found so far, and go on watching."""
        self.journal, self._pending, self._recent = journal, {}, {}

    def inherit_errors(self, inner: "Session") -> None:
        """An error that was raised while `inner` watched in our place may yet prove to be uncaught."""
        for message, pending in inner._pending.items():
            if not pending.counted:
                self._hold(message, pending)

    def report(self) -> Report:
        return summarise(self.journal.own_entries() + self.journal.other_entries())

    def take_recent(self) -> list[Seen | Uncaught]:
        """The latest occurrence of each cause since the last call. The journal keeps only the first of the run."""
        recent, self._recent = self._recent, {}
        return list(recent.values())

    def confirm(self, raised: Raised, when: int | None = None) -> None:
        """Count an error as uncaught."""
        cause, event = cause_of(raised.finding), Uncaught(raised)
        self._recent[cause] = event
        self.journal.add((Uncaught, raised.process, cause), lambda: event, when)

    def judge(self, evidence: "Evidence", error: BaseException | None = None) -> "Repair | None":
        try:
            return self._judge(evidence, error)
        except Exception as fault:
            self.internal_error(fault)
            return None

    def conclude(self, error: BaseException) -> bool:
        """Take an uncaught error. Returns whether the report says all that its traceback would."""
        with self._guarded(), own_imports():
            for link in tracebacks.chain(error):
                if tracebacks.is_our_fault(link):
                    self.internal_error(link)
                    return False
            return all([self._account_for(leaf) for leaf in _leaves(error)])  # noqa: C419 (all count)
        return False

    def is_excused(self, error: BaseException) -> bool:
        with self._guarded():
            return all(map(self._excuse_for, _leaves(error)))
        return False

    def conclude_exit(self, stop: SystemExit) -> None:
        """Judge the error behind a failing exit, unless the user's code caught it and kept it to itself."""
        if not stop.code:
            return
        with self._guarded(), own_imports():
            from miscast.runtime.session import blame

            handled = stop.__context__
            if error := blame.passed_on_by(stop):
                self.conclude(error)
            elif handled and self.is_excused(stop):
                self.conclude(stop)
            elif isinstance(stop.code, str) and self._confirm_raised(stop):  # it quotes an error that was kept
                return
            elif handled and (pending := self._pending.get(tracebacks.text_of(handled))):
                self._tell_run(GaveUp(pending.finding.rule))
            elif handled and self._adapters and (rule := blame.rule_by_wording(handled)):
                self._tell_run(GaveUp(rule))

    def unchecked(self, message: str) -> None:
        with self._guarded():
            site = here()
            if not self.journal.is_full:
                self.journal.add((message, site), lambda: Unchecked(message, span_of(site) if site else None))

    def excuse(self, error: BaseException, message: str) -> None:
        if here() is None and not self.journal.is_full:  # it has unwound the program's frames already
            gap = Unchecked(message, next(iter(tracebacks.user_stack(error)), None))
            self.journal.add(gap, lambda: gap)
        else:
            self.unchecked(message)
        if not self._whole_run.journal.is_full:
            self._tell_run(Excuse(tracebacks.text_of(error) or type(error).__name__))

    def cut_pass(self, shortfall: Shortfall | None = None) -> None:
        if not self._whole_run.journal.is_full:
            self._tell_run(Cut("--max-batches", shortfall=shortfall))

    def stop_program(self, limit: Limit) -> NoReturn:
        self._tell_run(Cut(limit, stopped=True))
        with own_imports():
            from miscast.runtime.session import stopping

            stopping.begin(self._whole_run.journal.folder)
        raise SystemExit(0)

    def notice(self, message: str) -> None:
        if message in self._notices:
            return
        self._notices.add(message)
        self.journal.add(Notice(message), lambda: Notice(message))
        with suppress(OSError, ValueError):
            if self.journal.folder:
                from zlib import crc32

                # Fails if another process of the run has said it already.
                os.mkdir(os.path.join(self.journal.folder, f"notice-{crc32(ascii(message).encode())}"))
            print(f"miscast: {message}", file=sys.stderr)

    def internal_error(self, error: BaseException) -> None:
        with suppress(Exception), own_imports():
            message = tracebacks.summary_of(error)
            if not self.journal.is_full:
                self.journal.add(message, lambda: InternalError(message, tracebacks.traceback_of(error)))

    def describe_run(self, versions: dict[str, str], device: str, virtual: bool) -> None:
        self.journal.add((Framework, *versions), lambda: Framework(versions, device, virtual))

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as fault:
            self.internal_error(fault)

    def _adapt(self, reference: str, framework: ModuleType) -> None:
        self._awaited.discard(reference)
        if not self.is_running:
            return
        module, _, name = reference.partition(":")
        with self._guarded(), own_imports(), _without_collections():
            adapter: Adapter = getattr(import_module(module), name)(self)
            try:
                adapter.install()
            except Exception:
                adapter.uninstall()  # half of the hooks would be worse than none
                raise
            self._adapters.append(adapter)
        self.record_lines()

    def _tell_run(self, event: Event) -> None:
        self._whole_run.journal.add(event, lambda: event)

    def _events_of_run(self) -> list[Event]:
        journal = self._whole_run.journal
        return [entry.event for entry in journal.own_entries() + journal.other_entries()]

    def _judge(self, evidence: "Evidence", error: BaseException | None) -> "Repair | None":
        verdict = self._verdict(evidence)
        if error is None:
            if verdict:
                self._record(verdict.finding, repaired=False)
            return None
        message = tracebacks.text_of(error)
        if verdict is None:
            earlier = self._pending.get(message)
            if earlier and earlier.error_id != id(error):
                self._pending.pop(message, None)  # the same words, but not the error that we explained
            return None
        finding, repair = verdict.finding, verdict.repair if self.settings.keep_going else None
        if repair is not None:
            self._record(finding, repaired=True)
        elif self.settings.keep_going and verdict.refusal:
            finding = replace(finding, notes=(*finding.notes, Note(f"not repaired: {verdict.refusal}")))
        self._hold(message, _Pending(finding, self._rank(), repair is not None, time_ns(), id(error)))
        return repair

    def _verdict(self, evidence: "Evidence") -> "Verdict | None":
        known = self._verdicts.get(id(evidence))
        if known is None:
            if len(self._verdicts) >= MAX_VERDICTS:
                self._verdicts.clear()
            verdict = None
            with self._guarded(), own_imports():
                from miscast import rules
                from miscast.runtime.session.suppression import unless_silenced

                if CELLS:
                    from miscast.runtime.session import across_cells

                    verdict = rules.judge(across_cells.as_one_source(evidence))
                else:
                    verdict = rules.judge(evidence)
                verdict = unless_silenced(verdict, self.settings.ignore)
                if verdict and verdict.finding.kind == "shape" and self._may_be_of_a_cut(evidence):
                    verdict = None
            known = self._verdicts[id(evidence)] = evidence, verdict
        return known[1]

    def _record(self, finding: Finding, *, repaired: bool) -> None:
        cause = cause_of(finding)
        self._recent[cause] = Seen(replace(finding, repaired=True) if repaired else finding, None)
        self.journal.add((Seen, cause), lambda: Seen(replace(finding, repaired=repaired), self._rank()))
        if self.on_finding:
            self.on_finding()

    def _hold(self, message: str, pending: _Pending) -> None:
        self._pending.pop(message, None)
        self._pending[message] = pending
        for old in list(self._pending)[:-MAX_PENDING]:
            self._pending.pop(old, None)
        if not (pending.counted or self.journal.is_full):
            key = (Raised, message, cause_of(pending.finding), pending.finding.location)
            self.journal.add(key, lambda: self._raised(message, pending))

    def _raised(self, message: str, pending: _Pending) -> Raised:
        return Raised(pending.finding, pending.rank, message, self.journal.process, pending.counted)

    def _rank(self) -> int | None:
        for adapter in self._adapters:
            if (rank := adapter.rank()) is not None:
                return rank
        text = os.environ.get("RANK", "")
        return int(text) if text.isdecimal() else None

    def _may_be_of_a_cut(self, evidence: "Evidence") -> bool:
        from miscast.runtime.session import blame

        events = self._events_of_run() if self.settings.limits else []
        return blame.may_be_of_a_cut(evidence, [event for event in events if isinstance(event, Cut)])

    def _excuse_for(self, error: BaseException) -> str | None:
        texts = {event.error_text for event in self._events_of_run() if isinstance(event, Excuse)}
        if not texts:
            return None
        with own_imports():
            from miscast.runtime.session import blame

        return blame.excuse_for(error, texts)

    def _account_for(self, error: BaseException) -> bool:
        from miscast.runtime.session import blame

        if text := self._excuse_for(error):
            if threading.current_thread() is threading.main_thread():  # a program goes on without one of its threads
                self._tell_run(Excuse(text, uncaught=True))
            return True
        for find in (self._confirm_raised, self._examine):
            for link in tracebacks.chain(error):
                if find(link):
                    return link is error
        if self._excuse_for(error):  # an adapter may know it for ours only once it has examined it
            return self._account_for(error)
        if not self._whole_run.journal.is_full:
            self._tell_run(blame.failure_of(error))
        return False

    def _confirm_raised(self, error: BaseException) -> bool:
        """Libraries re-raise copies of an error, even in another process, so it is known by its text."""
        text = tracebacks.text_of(error)
        for message, pending in reversed(list(self._pending.items())):
            if message and message in text:
                self.confirm(self._raised(message, pending), pending.when)
                return True
        latest: dict[str, tuple[Raised, int]] = {}
        for entry in sorted(self.journal.other_entries(), key=lambda entry: entry.last_ns):
            if isinstance(entry.event, Raised) and entry.event.message and entry.event.message in text:
                latest[entry.event.process] = entry.event, entry.last_ns
        for raised, when in latest.values():
            self.confirm(raised, when)
        return bool(latest)

    def _examine(self, error: BaseException) -> bool:
        for adapter in self._adapters:
            if (evidence := adapter.examine(error)) and (verdict := self._verdict(evidence)):
                raised = Raised(verdict.finding, self._rank(), tracebacks.text_of(error), self.journal.process)
                self.confirm(raised)
                return True
        return False


@contextmanager
def _without_collections() -> Iterator[None]:
    """Importing an adapter makes no garbage, and a full collection of a framework's objects costs more than it does."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _leaves(error: BaseException) -> list[BaseException]:
    return [leaf for member in tracebacks.members(error) for leaf in _leaves(member)] or [error]
