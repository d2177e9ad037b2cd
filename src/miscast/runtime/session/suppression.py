"""`# miscast: ignore[rule]` comments, and rules that the settings turn off."""

import ast
import io
import linecache
import os
import re
import tokenize
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

from miscast.model.findings import Note
from miscast.model.places import Span
from miscast.runtime.program import Program, UsageError

if TYPE_CHECKING:
    from miscast.model.verdicts import Verdict

_COMMENT = r"#\s*miscast\s*:\s*ignore(?![\w-])\s*(?:\[([^\]]*)\]?|\(([^)]*)\)?|[:=]([^#]*))?"
_EVERY_RULE = None
Comments = dict[int, list[str] | None]


def unless_silenced(verdict: "Verdict | None", ignored: Collection[str]) -> "Verdict | None":
    if verdict is None or verdict.finding.rule in ignored:
        return None
    finding, place = verdict.finding, verdict.finding.location
    comments = _comments(tuple(linecache.getlines(place.file))) if place else {}
    if not (place and comments):
        return verdict
    nearby = [comments[line] for line in _statement_lines(place) if line in comments]
    if any(rules is _EVERY_RULE or finding.rule in rules for rules in nearby):
        return None
    notes = [Note(f"the `ignore` comment has an {problem}") for rules in nearby for problem in _complaints(rules)]
    return replace(verdict, finding=replace(finding, notes=(*finding.notes, *notes))) if notes else verdict


def check_comments(program: Program) -> None:
    """Raise a `UsageError` if a comment in the script names an unknown rule."""
    script = program.target
    if program.is_module or not (script.endswith(".py") and os.path.isfile(script)):
        return
    # Python has its own words for a file that it cannot decode.
    with suppress(OSError, SyntaxError, UnicodeError), tokenize.open(script) as file:
        for line, rules in _comments(tuple(file)).items():
            for problem in _complaints(rules):
                raise UsageError(f"{script}:{line}: {problem}")


def _complaints(rules: Iterable[str] | None) -> list[str]:
    from miscast import catalog

    return list(filter(None, map(catalog.complaint, rules or ())))


@lru_cache(maxsize=64)
def _comments(lines: tuple[str, ...]) -> Comments:
    """The rules that each line's comment names."""
    found: Comments = {}
    if not any("miscast" in line for line in lines):
        return found
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO("".join(lines)).readline):
            for match in re.finditer(_COMMENT, token.string) if token.type == tokenize.COMMENT else ():
                earlier = found.get(token.start[0], [])
                if match.lastindex is None or earlier is _EVERY_RULE:
                    found[token.start[0]] = _EVERY_RULE
                else:
                    found[token.start[0]] = earlier + re.findall(r"[^\s,'\"]+", match[match.lastindex])
    return found


def _statement_lines(place: Span) -> range:
    """A formatter may move a comment to any line of a statement. The body of a block is not part of it."""
    from miscast.source.files import code_at

    code = code_at(place)
    if code is None:
        return range(place.line, place.line + 1)
    whole = code.statement.span
    inner = [node.lineno for node in ast.walk(code.statement.node) if isinstance(node, ast.stmt)][1:]
    return range(min(whole.line, place.line), max(min(inner, default=whole.end_line + 1), place.line + 1))
