"""A whole watched run in this process, which ends in a report however the program ends."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import wraps
from typing import NoReturn

from miscast.model.findings import Report
from miscast.model.settings import Settings
from miscast.runtime import launcher, process, tracebacks, verdict
from miscast.runtime.imports import own_imports
from miscast.runtime.plan import Plan, make_folder, remove_folder
from miscast.runtime.program import Program, UsageError
from miscast.runtime.signals import uninterrupted
from miscast.runtime.termination import last_word

Publish = Callable[[Report, int], int]
"""Takes the report and the program's status, which is negative for a signal. Returns our exit status."""


class Run:
    def __init__(self, program: Program, settings: Settings, publish: Publish) -> None:
        self._program, self._settings = program, settings
        self._publish = publish
        self._pid = os.getpid()
        self._finishing = threading.RLock()
        self._status: int | None = 1  # None while there is a run to finish

    def execute(self, before_debugger: Callable[[Report], None] | None = None) -> int:
        """With `before_debugger`, an uncaught error opens the debugger."""
        with last_word(lambda number: self._finish(-number), program_has_run=False):
            try:
                status = self._run(before_debugger)
            except KeyboardInterrupt:
                status = launcher.INTERRUPTED
            ours = self._finish(status)
        if status == launcher.INTERRUPTED:
            # The interpreter then flushes the program's files and dies of the signal, with nothing more to print.
            sys.excepthook = lambda *details: None
            raise KeyboardInterrupt
        return launcher.as_c_int(ours)

    def _run(self, before_debugger: Callable[[Report], None] | None) -> int:
        with uninterrupted():
            self._plan = Plan(make_folder(), self._program, self._settings, os.getcwd())
            self._plan.save()
            self._session = session = process.watch(self._plan, reports=True)
            self._status = None
        self._report_on_hard_exit()

        def debug(error: BaseException) -> None:
            if before_debugger and (traceback := tracebacks.down_to_user(error)):
                with own_imports():
                    import pdb

                    before_debugger(session.report())
                with suppress(SystemExit, KeyboardInterrupt):
                    pdb.post_mortem(traceback)

        try:
            status = launcher.execute(self._plan.program, session, debug)
        except UsageError:
            self._status = 2
            with self._closing(Report()):
                raise
        except Exception as fault:
            session.internal_error(fault)
            status = 1
        if self._plan.settings.protect_files:
            launcher.finalize_objects()
        return status

    def _finish(self, status: int) -> int:
        if os.getpid() != self._pid:
            return status
        with self._finishing, uninterrupted(), own_imports():
            if self._status is None:
                self._status = status
                journal = self._session.journal
                entries = journal.own_entries() + journal.other_entries()
                with self._closing(verdict.conclude(entries, status, self._settings)) as report:
                    self._status = self._publish(report, status)
            return self._status

    @contextmanager
    def _closing(self, report: Report) -> Iterator[Report]:
        """Put the user's files back and remove the run's folder. Only the block may still write over a file."""
        if not self._plan.settings.protect_files:
            remove_folder(self._plan.folder)
            yield report
            return
        from miscast.runtime.protection import guard, restore

        with guard.exempt():
            outcome = restore.restore_and_close(self._plan.folder)
            yield replace(report, restored_files=outcome.restored, new_files=outcome.new, lost_files=outcome.lost)

    def _report_on_hard_exit(self) -> None:
        hard_exit = os._exit

        @wraps(hard_exit)
        def report_and_exit(status: int) -> NoReturn:
            try:
                if os.getpid() == self._pid and self._status is None:
                    status = launcher.as_c_int(self._finish(status & launcher.STATUS_MASK))
            finally:
                hard_exit(status)

        os._exit = report_and_exit
