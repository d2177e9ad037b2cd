"""Prints docs/rules.md."""

from miscast.catalog import names, page, summary

_INTRODUCTION = """\
<!-- Made by `python -m miscast.rules.pages > docs/rules.md` from the pages in src/miscast/rules/. -->

# Rules

`miscast explain RULE` prints any of these pages. To turn a rule off, see [settings.md](settings.md). In an example, `-`
marks the wrong lines and `+` the right ones, and a first comment gives the options that it needs.

| Rule | Finds |
| --- | --- |
"""


def reference() -> str:
    rows = "".join(f"| [`{rule}`](#{rule}) | {summary(rule)} |\n" for rule in names())
    sections = (f"#{page(rule)}" for rule in names())
    return "\n".join([_INTRODUCTION + rows, *sections])


if __name__ == "__main__":
    print(reference(), end="")
