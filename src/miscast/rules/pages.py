"""Prints docs/rules.md."""

import re

from miscast.catalog import names, page, summary

_INTRODUCTION = """\
<!-- Made by `python -m miscast.rules.pages > docs/rules.md` from the pages in src/miscast/rules/. -->

# Rules

`miscast explain RULE` prints any of these pages. To turn a rule off, see [settings.md](settings.md). An example that
needs options names them in its first line.

| Rule | Finds |
| --- | --- |
"""


def reference() -> str:
    rows = "".join(f"| [`{rule}`](#{rule}) | {summary(rule)} |\n" for rule in names())
    sections = (re.sub(r"\A#|^##", r"#\g<0>", page(rule), flags=re.MULTILINE) for rule in names())
    return "\n".join([_INTRODUCTION + rows, *sections])


if __name__ == "__main__":
    print(reference(), end="")
