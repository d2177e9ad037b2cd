"""Workflow commands, which GitHub Actions shows as annotations on the lines at fault."""

import os
from dataclasses import replace

from miscast.model.findings import Finding, Report
from miscast.model.places import Span
from miscast.report import json_format, styled, text_format
from miscast.report.formats import checkout_root
from miscast.report.paths import shown_place
from miscast.report.styled import Line

MAX_MESSAGE_UNITS = 4096  # of UTF-16. The runner drops the rest of a message, from the log too
_CONTINUED = "\n(continued in the log)"
_COMMANDS = {"error": "error", "warning": "warning", "note": "notice"}
_IN_MESSAGES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTIES = {**_IN_MESSAGES, **str.maketrans({":": "%3A", ",": "%2C"})}


def render(report: Report, start: str) -> str:
    root = checkout_root(start)
    commands = [
        _command(
            _COMMANDS[finding.severity], finding.rule, finding.location or finding.origin, _body(finding, root), root
        )
        for finding in report.findings
    ]
    for item in report.unchecked:
        commands.append(_command("warning", "unchecked", item.location, [[(item.message, "")]], root))
    for fault in report.internal_errors:
        lines = [[(line, "")] for line in [fault.message, *fault.traceback.splitlines()]]
        commands.append(_command("error", "internal error", None, lines, root))
    if report.unreached:  # one for all, since GitHub shows only ten notices
        commands.append(_command("notice", "not reached", report.unreached[0], text_format.gaps(report, root), root))
    if report.ended_badly and report.ending:
        commands.append(_command("error", report.outcome, None, [[(" ".join(report.ending), "")]], root))
    closing = styled.plain([*text_format.epilogue(report, root), text_format.summary(report, "")]).replace(
        "##[", "## ["
    )
    return "".join([*commands, closing])


def _body(finding: Finding, root: str) -> list[Line]:
    if finding.labels or finding.location is None:
        _, *rest = text_format.render_finding(finding, root)
    else:  # it may come from a log, and a file of that name here may be another one
        _, *rest = text_format.render_finding(replace(finding, location=None), root)
        rest.insert(0, [(f"  --> {shown_place(finding.location, root)}", "")])
    return [[(finding.message, "")], *rest]


def _command(name: str, title: str, span: Span | None, lines: list[Line], root: str) -> str:
    properties: dict[str, object] = {"title": f"miscast ({title})"}
    if place := json_format.place(span, root):
        properties["file"] = styled.inert(place["file"].replace(os.sep, "/"))
        if place.get("cell") is None:  # a cell's lines are not the file's
            properties |= {"line": place["line"], "endLine": place["end_line"]}
            if place["line"] == place["end_line"]:  # GitHub takes columns only within one line
                properties |= {"col": place["column"], "endColumn": place["end_column"]}
    listed = ",".join(f"{key}={str(value).translate(_IN_PROPERTIES)}" for key, value in properties.items())
    message, rest = _fitted(styled.plain(lines).rstrip())
    return f"::{name} {listed}::{message.translate(_IN_MESSAGES)}\n{rest}"


def _fitted(text: str) -> tuple[str, str]:
    """As much as a message holds, and the rest as lines for the log that cannot be taken for commands."""
    encoded = text.encode("utf-16-le")
    if len(encoded) <= 2 * MAX_MESSAGE_UNITS:
        return text, ""
    head = encoded[: 2 * (MAX_MESSAGE_UNITS - len(_CONTINUED))].decode("utf-16-le", "ignore")
    head = head.rpartition("\n")[0] or head
    rest = text[len(head) :].removeprefix("\n").replace("##[", "## [")  # the older syntax works anywhere in a line
    return head + _CONTINUED, "".join(f"| {line}\n" for line in rest.split("\n"))
