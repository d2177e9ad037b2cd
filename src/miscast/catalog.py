"""The rules' pages, which say what rules there are, and which calls they claim, without loading any.

A page, `rules/KIND/NAME.md`, has a title, a paragraph on what, one on why, and a diff from wrong to right. Lines of
`key: value` between two `---` at its top claim PyTorch calls for the rule:

    raises: a regular expression, to be found in the message of a call that fails
    calls: the names of functions, whose calls the rule is to see when they return
    dtypes: names, of which an operand or the result of those calls must have one
"""

import os
import re
from functools import cache
from typing import get_args

from miscast.model.findings import Kind
from miscast.model.names import nearest

_RULES = os.path.join(os.path.dirname(os.path.abspath(__file__)), "rules")
_FILES = [(kind, *os.path.splitext(name)) for kind in get_args(Kind) for name in os.listdir(os.path.join(_RULES, kind))]
_KINDS: dict[str, Kind] = dict(sorted((name, kind) for kind, name, suffix in _FILES if suffix == ".md"))


def modules() -> list[str]:
    return [f"miscast.rules.{kind}.{name}" for kind, name, suffix in _FILES if suffix == ".py" and name[0].isalpha()]


def names() -> tuple[str, ...]:
    return tuple(_KINDS)


def kind_of(rule: str) -> Kind:
    return _KINDS[rule]


@cache
def _read(rule: str) -> tuple[dict[str, str], str]:
    with open(os.path.join(_RULES, kind_of(rule), f"{rule}.md"), encoding="utf-8") as file:
        text = file.read()
    top, rest = text.split("---\n", 2)[1:] if text.startswith("---\n") else ("", text)
    return {key: value.strip() for key, _, value in (line.partition(":") for line in top.splitlines())}, rest.lstrip()


def claims(rule: str) -> dict[str, str]:
    return _read(rule)[0]


def page(rule: str) -> str:
    return _read(rule)[1]


def summary(rule: str) -> str:
    return " ".join(page(rule).split("\n\n")[1].split())


def reason(rule: str) -> str:
    return " ".join(page(rule).split("\n\n")[2].split())


def claiming(message: str) -> list[str]:
    return [rule for rule in _KINDS if "raises" in claims(rule) and re.search(claims(rule)["raises"], message)]


@cache
def watches() -> dict[str, dict[str, set[str]]]:
    """For each watched function, the rules that watch it, with their dtypes. An empty set stands for all."""
    watched: dict[str, dict[str, set[str]]] = {}
    for rule in _KINDS:
        for function in claims(rule).get("calls", "").split():
            watched.setdefault(function, {})[rule] = set(claims(rule).get("dtypes", "").split())
    return watched


def complaint(rule: str) -> str | None:
    """What to tell the user who wrote this name, if it is no rule's."""
    if rule in names():
        return None
    return f"unknown rule {rule!r}" + (nearest(rule, names()) or f" (choose from {', '.join(names())})")
