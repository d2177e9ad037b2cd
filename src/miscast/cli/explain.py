"""`miscast explain`."""

import os
import re
import sys
import zlib
from io import BufferedReader, BytesIO, FileIO

from miscast import catalog
from miscast.cli import statuses
from miscast.cli.options import ReadOptions
from miscast.cli.outputs import Outputs
from miscast.explain.inferred import infer
from miscast.messages.logs import read_log
from miscast.messages.text import NotText
from miscast.model.findings import Report
from miscast.model.names import nearest
from miscast.model.readings import Log
from miscast.report import log_format, page_format
from miscast.runtime.program import UsageError

_STANDARD_INPUT = "-"


def explain(options: ReadOptions, outputs: Outputs) -> int:
    (subject,) = options.inputs
    if (rule := subject.replace(" ", "-")) in catalog.names():
        return _show_page(rule, options, outputs)
    if re.fullmatch(r"[A-Za-z0-9]+([_-][A-Za-z0-9]+)+", subject) and not os.path.lexists(subject):
        hint = nearest(subject, catalog.names()) or f" (the rules are {', '.join(catalog.names())})"
        raise UsageError(f"cannot read {subject!r}: no such file or rule{hint}")
    return _explain_log(subject, outputs)


def _show_page(rule: str, options: ReadOptions, outputs: Outputs) -> int:
    if options.format != "text":
        raise UsageError(f"a rule's page is text, so it cannot be shown with --format {options.format}")
    return 0 if outputs.publish(Report(), lines=page_format.render(catalog.page(rule))) else statuses.USAGE


def _explain_log(subject: str, outputs: Outputs) -> int:
    if subject == _STANDARD_INPUT and sys.stdin is not None and sys.stdin.isatty():
        keys = "Ctrl-Z and Enter" if sys.platform == "win32" else "Ctrl-D"
        outputs.say(f"paste the error, then press {keys} on an empty line")
    log = _pasted(subject) or _read(subject)
    findings = tuple(filter(None, map(infer, log.mismatches)))
    written = outputs.publish(Report(findings), lines=log_format.render(log, findings, outputs.start))
    return 0 if written else statuses.USAGE


def _pasted(subject: str) -> Log | None:
    """The argument as an error's own text, unless it may be the name of a file, even a missing one."""
    if len(subject.split()) < 2 or os.path.lexists(subject):
        return None
    try:
        log = read_log(BytesIO(os.fsencode(subject)))
    except NotText:
        return None
    is_error = log.mismatches or any(error.exception for error in log.others) or "\n" in subject
    return log if is_error or not re.search(r"[/\\]|\.\w{1,5}$", subject) else None


def _read(path: str) -> Log:
    is_piped = path == _STANDARD_INPUT
    try:
        with BufferedReader(FileIO(0, closefd=False) if is_piped else FileIO(path)) as stream:
            if not stream.isatty() and stream.peek(2).startswith(b"\x1f\x8b"):
                from gzip import GzipFile

                return read_log(GzipFile(fileobj=stream))
            return read_log(stream)
    except NotText as error:
        cause = f"it is {error}"
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
    except (EOFError, zlib.error):
        cause = "its compressed data is truncated or damaged"
    raise UsageError(f"cannot read {'standard input' if is_piped else repr(path)}: {cause}")
