"""A whole watched run in this process, which ends in a report however the program ends."""

import os
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from typing import NoReturn

from miscast.model.findings import Finding, Report
from miscast.runtime.headroom import lookout
from miscast.runtime.interpreter import exits
from miscast.runtime.interpreter.imports import own_imports
from miscast.runtime.interpreter.signals import uninterrupted
from miscast.runtime.interpreter.termination import last_word
from miscast.runtime.launch import debugger, launcher
from miscast.runtime.program import UsageError
from miscast.runtime.records import snapshots
from miscast.runtime.records.plan import Plan, make_folder, remove_folder
from miscast.runtime.session import process, verdict

Publish = Callable[[Report, int, list[Finding], bytes | None], int]
"""Takes the report, the program's status (negative for a signal), what `--pdb` has shown, and the memory snapshot.
Returns our status."""


class Run:
    def __init__(self, plan: Plan, publish: Publish) -> None:
        """The plan's folder is replaced by the run's own."""
        self._plan, self._publish = plan, publish
        self._pid = os.getpid()
        self._finishing = threading.RLock()
        self._status: int | None = 1  # None while there is a run to finish

    def execute(self) -> int:
        with last_word(lambda number: self._finish(-number), program_has_run=False):
            try:
                self._begin()
                status = self._run()
            except KeyboardInterrupt:
                status = launcher.INTERRUPTED
            ours = self._finish(status)
        return launcher.exit_as(status if status == launcher.INTERRUPTED else ours)

    def _begin(self) -> None:
        with uninterrupted():
            self._plan = plan = replace(self._plan, folder=make_folder())
            plan.save()
            if plan.settings.virtual != "off":
                lookout.post(plan.folder, verdict.host_is_full(plan.settings))
            self._session = process.watch(plan, reports=True)
            self._status = None
        self._report_on_hard_exit()

    def _run(self) -> int:
        plan, session = self._plan, self._session
        try:
            return launcher.execute(plan.program, session, partial(debugger.enter, plan, session))
        except UsageError:
            self._status = 2
            remove_folder(plan.folder)
            raise
        except Exception as fault:
            session.internal_error(fault)
            return 1

    def _finish(self, status: int) -> int:
        if os.getpid() != self._pid:
            return status
        with self._finishing, uninterrupted(), own_imports():
            if self._status is None:
                self._status = status
                plan = self._plan
                self._session.settle()
                report = verdict.conclude(self._session.journal.entries(), status, plan.settings)
                shown = debugger.shown(plan.folder) if plan.debug else []
                snapshot = snapshots.merged(plan.folder) if plan.settings.memory_snapshot else None
                remove_folder(plan.folder)
                self._status = self._publish(report, status, shown, snapshot)
            return self._status

    def _report_on_hard_exit(self) -> None:
        hard_exit = os._exit

        @wraps(hard_exit)
        def report_and_exit(status: int) -> NoReturn:
            try:
                if os.getpid() == self._pid and self._status is None:
                    status = exits.as_c_int(self._finish(status & launcher.STATUS_MASK))
            finally:
                hard_exit(status)

        os._exit = report_and_exit
