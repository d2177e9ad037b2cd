"""The rules' pages, which say what rules there are without loading any.

A page, `rules/KIND/NAME.md`, has a title, a paragraph on what, more on why, and a diff from wrong to right.
"""

import os
from functools import cache

from miscast.model.names import nearest

_RULES = os.path.join(os.path.dirname(os.path.abspath(__file__)), "rules")
_KINDS = ("device", "dtype", "shape", "spec")
_FILES = [(kind, *os.path.splitext(name)) for kind in _KINDS for name in os.listdir(os.path.join(_RULES, kind))]


def modules() -> list[str]:
    return [f"miscast.rules.{kind}.{name}" for kind, name, suffix in _FILES if suffix == ".py" and name[0].isalpha()]


@cache
def _pages() -> dict[str, str]:
    return {name: _read(os.path.join(_RULES, kind, name + suffix)) for kind, name, suffix in _FILES if suffix == ".md"}


def _read(path: str) -> str:
    with open(path, encoding="utf-8") as file:
        return file.read()


def names() -> tuple[str, ...]:
    return tuple(sorted(_pages()))


def page(rule: str) -> str:
    return _pages()[rule]


def summary(rule: str) -> str:
    return " ".join(page(rule).split("\n\n")[1].split())


def complaint(rule: str) -> str | None:
    """What to tell the user who wrote this name, if it is no rule's."""
    if rule in names():
        return None
    return f"unknown rule {rule!r}" + (nearest(rule, names()) or f" (choose from {', '.join(names())})")
