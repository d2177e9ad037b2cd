"""Adds up what the tests and the xdist workers found, and reports each cause once."""

import os
import sys
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import replace
from time import time_ns
from typing import Any, TextIO

import pytest

from miscast.cli.destinations import writable
from miscast.cli.outputs import save
from miscast.cli.statuses import fails_strictly
from miscast.integrations.pytest_failures import TestOutcome, errors_of, pack, unpack
from miscast.model.findings import Finding, Outcome, Report
from miscast.report import formats, styled, text_format
from miscast.report.paths import shown_place
from miscast.report.styled import Line
from miscast.runtime.interpreter.exits import flush_streams
from miscast.runtime.interpreter.termination import last_word
from miscast.runtime.program import UsageError
from miscast.runtime.project import Choices
from miscast.runtime.records.events import Entry, Raised, Seen, Uncaught, cause_of, summarise
from miscast.runtime.records.journal import read_entries
from miscast.runtime.records.plan import folders_inside
from miscast.runtime.session.host import Session
from miscast.runtime.session.verdict import cut_short

MAX_LISTED_TESTS = 5
MAX_LISTED_NOTES = 10


def is_worker(config: pytest.Config) -> bool:
    """Known only once the first `conftest.py` files are loaded."""
    return hasattr(config, "workerinput")


class Summary:
    """A plugin."""

    def __init__(self, config: pytest.Config, session: Session, choices: Choices, *, is_in_outer_run: bool) -> None:
        self._config, self._session, self._choices = config, session, choices
        self._start = str(config.invocation_params.dir)
        self._is_in_outer_run = is_in_outer_run
        self._output_file: str | None = None
        self._report_file: str | None = None
        self._entries: list[Entry] = []
        self._tests: dict[object, list[str]] = defaultdict(list)  # by cause
        self._unshown: Report | None = None
        self._is_shown = False
        self._terminal: TextIO | None = None
        self._complaints: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self) -> None:
        if is_worker(self._config):  # workers that tried the files at the same moment would get in each other's way
            return
        self._output_file = self._writable("--miscast-output")
        self._report_file = self._writable("--miscast-report")
        cleanup = ExitStack()
        self._config.add_cleanup(cleanup.close)
        # Capturing is paused here. A signal may find it in any state, so we keep a way past it.
        with suppress(OSError):
            encoding = getattr(sys.stdout, "encoding", None)
            self._terminal = os.fdopen(os.dup(1), "w", encoding=encoding, errors="backslashreplace")
            cleanup.callback(_close_quietly, self._terminal)
        cleanup.enter_context(last_word(self._terminate))

    def pytest_runtest_logreport(self, report: TestOutcome) -> None:
        for finding in errors_of(report):
            tests = self._tests[cause_of(finding)]
            if report.when == "collect" and report.nodeid in tests:
                continue  # every xdist worker collects every module
            now = time_ns()
            self._entries.append(Entry(Seen(finding, None), now, now))
            tests.append(report.nodeid)

    pytest_collectreport = pytest_runtest_logreport

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if packed := getattr(node, "workeroutput", {}).pop("miscast", None):
            self._entries += unpack(packed)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if is_worker(self._config):
            if not self._is_in_outer_run:  # as on another machine, so the controller cannot read our journal
                vars(self._config)["workeroutput"]["miscast"] = pack(self._journalled())
            return
        report = self._unshown = self._conclude(*_ending_of(session))
        if session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = self._status(report)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._unshown is None:
            return
        options = self._config.option
        were_shown = options.tbstyle not in ("no", "line") and not options.no_summary
        terminalreporter.section("miscast")
        # One at a time: at a character that the terminal lacks, pytest escapes all of a write, line ends too.
        for line in self._text(self._unshown, were_shown).split("\n")[:-1]:
            terminalreporter.write_line(line)
        self._unshown, self._is_shown = None, True

    def pytest_unconfigure(self) -> None:
        """pytest asks for no summary after an internal error or `pytest.exit(returncode=9)`, among others."""
        if self._unshown is not None:
            self._print(self._text(self._unshown, errors_were_shown=False))

    def _terminate(self, number: int) -> None:
        if not self._is_shown:
            self._print(self._text(self._conclude("interrupted", (cut_short(number),)), errors_were_shown=False))

    def _print(self, text: str) -> None:
        self._unshown, self._is_shown = None, True
        flush_streams()
        if self._terminal is not None:
            with suppress(OSError):  # nobody is listening
                self._terminal.write(f"\n{' miscast ':=^80}\n{text}")
                self._terminal.flush()

    def _writable(self, option: str) -> str | None:
        name = self._config.getoption(option)
        try:
            return None if name is None else writable(option, os.path.join(self._start, name), [])
        except UsageError as error:
            raise pytest.UsageError(f"miscast: {error}") from None

    def _journalled(self) -> list[Entry]:
        """Errors come with the reports of failed tests. Any other was expected, even if it ended a child process."""
        self._session.settle()
        journal = self._session.journal
        entries = journal.entries()
        if self._config.pluginmanager.has_plugin("dsession"):  # xdist's controller
            entries += [entry for folder in folders_inside(journal.folder) for entry in read_entries(folder)]
        return [entry for entry in entries if not isinstance(entry.event, (Raised, Uncaught))]

    def _conclude(self, outcome: Outcome, ending: tuple[str, ...]) -> Report:
        report = replace(summarise(self._journalled() + self._entries), outcome=outcome)
        if outcome == "interrupted" or not any(finding.severity == "error" for finding in report.findings):
            report = replace(report, ending=ending)
        if self._report_file:
            self._save(self._report_file, formats.render("json", report, self._start))
        if self._output_file:
            self._save(self._output_file, self._formatted(report))
        return report

    def _text(self, report: Report, errors_were_shown: bool) -> str:
        is_wanted_twice = self._choices.format != "text" and not self._output_file
        return styled.plain(self._lines(report, errors_were_shown)) + (
            self._formatted(report) if is_wanted_twice else ""
        )

    def _formatted(self, report: Report) -> str:
        if self._choices.format == "text":
            return styled.plain(self._lines(report, errors_were_shown=False))
        return formats.render(self._choices.format, report, self._start)

    def _status(self, report: Report) -> pytest.ExitCode:
        if report.internal_errors:
            return pytest.ExitCode.INTERNAL_ERROR
        if self._choices.strict and fails_strictly(report):
            self._complaints.append(
                "miscast: the run fails, because strict mode allows no warning and nothing unchecked"
            )
            return pytest.ExitCode.TESTS_FAILED
        return pytest.ExitCode.USAGE_ERROR if self._complaints else pytest.ExitCode.OK

    def _save(self, path: str, text: str) -> None:
        if complaint := save(path, text):
            self._complaints.append(f"miscast: {complaint}")

    def _lines(self, report: Report, errors_were_shown: bool) -> list[Line]:
        lines: list[Line] = []
        notes = [finding for finding in report.findings if finding.severity == "note"]
        for finding in report.findings:
            tests = list(dict.fromkeys(self._tests.get(cause_of(finding), ())))
            if tests:
                once = replace(finding, count=1)
                lines += self._brief(once) if errors_were_shown else text_format.render_finding(once, self._start)
                lines += [*_listed(tests), []]
            elif finding.severity != "note":
                lines += [*text_format.render_finding(finding, self._start), []]
        for finding in notes[:MAX_LISTED_NOTES]:
            lines += [*self._brief(finding), []]
        if len(notes) > MAX_LISTED_NOTES:
            lines += [[(f"{len(notes) - MAX_LISTED_NOTES:,} more notes; --miscast-report has them all", "")], []]
        lines += text_format.render(replace(report, findings=()), self._start)[:-1]
        return [*lines, text_format.summary(report, ""), *([(text, "")] for text in self._complaints)]

    def _brief(self, finding: Finding) -> list[Line]:
        lines = [f"{finding.severity}[{finding.rule}]: {finding.message}"]
        if finding.location:
            lines.append(f"  --> {shown_place(finding.location, self._start)}")
        if finding.origin and finding.origin != finding.location:
            lines.append(f"   = origin: {shown_place(finding.origin, self._start)}")
        return [[(line, "")] for line in lines]


def _ending_of(session: pytest.Session) -> tuple[Outcome, tuple[str, ...]]:
    status = session.exitstatus
    if status in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        return "finished", ()
    # pytest also gives this status when a module cannot be collected, and under `--maxfail` with xdist.
    if status == pytest.ExitCode.INTERRUPTED and not session.testsfailed:
        return "interrupted", ("pytest was interrupted.",)
    if session.testsfailed:
        return "failed", (f"{text_format.counted(session.testsfailed, 'test')} failed.",)
    return "failed", (f"pytest exited with status {int(status)}.",)


def _close_quietly(stream: TextIO) -> None:
    with suppress(OSError):  # nobody was listening
        stream.close()


def _listed(tests: list[str]) -> list[Line]:
    lines = [f"   = fails {text_format.counted(len(tests), 'test')}:"]
    lines += [f"     {test}" for test in sorted(tests)[:MAX_LISTED_TESTS]]
    if len(tests) > MAX_LISTED_TESTS:
        lines.append(f"     and {len(tests) - MAX_LISTED_TESTS:,} more")
    return [[(line, "")] for line in lines]
