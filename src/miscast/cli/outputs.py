"""Where the diagnostics go."""

import os
import sys
from contextlib import suppress
from io import BufferedWriter, FileIO, TextIOWrapper  # bound now, because the program may mock `open`
from typing import TextIO

from miscast.cli.destinations import writable
from miscast.cli.options import Options, ReadOptions
from miscast.model.findings import Report
from miscast.report import formats, styled, text_format
from miscast.report.styled import Line
from miscast.runtime.interpreter.exits import flush_streams, usable_stderr
from miscast.runtime.program import UsageError


class Outputs:
    def __init__(self, options: Options | ReadOptions) -> None:
        """Made before the program starts, because it may change directory and replace `sys.stderr`."""
        self.start = os.getcwd()
        self._format = options.format
        self._stderr = sys.stderr
        self._encoding = getattr(sys.stderr, "encoding", None)
        self._stdout = sys.stdout if isinstance(options, ReadOptions) else None  # free when no program is run
        if isinstance(self._stdout, TextIOWrapper):
            self._stdout.reconfigure(errors="backslashreplace")
        if isinstance(options, ReadOptions):
            inputs = options.inputs
        else:
            program = options.program
            values = [word.partition("=")[2] for word in program.arguments]  # as in --config=base.json
            inputs = [*program.arguments, *values, *([] if program.is_module else [program.target])]
        self._output = writable("--output", options.output, inputs)
        self._report = writable("--report", options.report, inputs)
        self._snapshot = None
        if isinstance(options, Options):
            self._snapshot = writable("--memory-snapshot", options.memory_snapshot, inputs)
        if self._snapshot and self._snapshot in (self._output, self._report):
            raise UsageError("--memory-snapshot needs a file of its own")
        if self._output and self._output == self._report and self._format != "json":
            raise UsageError("--output and --report name the same file")

    def show(self, lines: list[Line], stream: TextIO | None = None) -> None:
        flush_streams()
        with suppress(OSError):  # nobody is listening
            styled.write(lines, stream or self._terminal())

    def say(self, message: str) -> None:
        self.show([[(f"miscast: {message}", "")]])

    def publish(self, report: Report, closing: str = "", lines: list[Line] | None = None) -> bool:
        """Returns whether every file could be written. The diagnostics of one that could not go to the terminal."""
        written = self._report is None or self._save(self._report, formats.render("json", report, self.start))
        if self._format != "text":
            text = formats.render(self._format, report, self.start)
            if self._output and self._save(self._output, text):
                return written
            flush_streams()
            # A command or a path must begin its line, and the program may have left one unfinished.
            begins_with_a_path = self._format == "concise" and report.findings and _shares_a_screen()
            if not self._stdout and (text.startswith("::") or begins_with_a_path):
                text = "\n" + text
            with suppress(OSError):
                print(text, end="", file=self._stdout or self._terminal(), flush=True)
        else:
            lines = text_format.render(report, self.start, closing) if lines is None else lines
            if self._output and self._save(self._output, styled.plain(lines)):
                return written
            self.show(lines, self._stdout)
        return written and self._output is None

    def save_snapshot(self, snapshot: bytes | None) -> bool:
        """Returns whether all went well."""
        if self._snapshot and snapshot is None:
            self.say("no memory snapshot was written, since no GPU memory was counted")
        return self._snapshot is None or snapshot is None or self._save(self._snapshot, snapshot)

    def _save(self, path: str, text: str | bytes) -> bool:
        if complaint := save(path, text):
            self.say(complaint)
        return complaint is None

    def _terminal(self) -> TextIO:
        return usable_stderr(self._stderr, self._encoding)


def _shares_a_screen() -> bool:
    with suppress(OSError):
        return os.path.sameopenfile(1, 2)
    return False


def save(path: str, text: str | bytes) -> str | None:
    """Returns a complaint if the file could not be written."""
    content = text if isinstance(text, bytes) else text.replace("\n", os.linesep).encode(errors="backslashreplace")
    try:
        file = BufferedWriter(FileIO(path, "w"))
        try:
            with file:
                file.write(content)
        except OSError:
            with suppress(OSError):
                os.truncate(path, 0)  # half a report would pass for a shorter one
            raise
    except OSError as error:
        return f"cannot write {path!r}: {error.strerror}"
    return None
