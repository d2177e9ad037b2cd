"""Faulty programs whose comments say what miscast has to find in them.

    ## NAME: RULE, patch, --virtual cuda

A file holds one or more, each under such a heading, after a prelude that they share. The heading says `patch`,
`unsafe patch` (only `--unsafe` writes it) or `no patch`, and then any flags. `## NAME: clean` heads a correct program.

`# fails` marks the finding's line and `# origin` its origin's. The lines `#+ text` are all that the patch adds, and the
lines `#- text`, where there are any, all that it removes. No tool rewrites them.
"""

import re
from dataclasses import dataclass

from support.explained import check_explain_agrees

_HEADING = re.compile(r"## (.+): (?:clean|([a-z0-9-]+), (patch|unsafe patch|no patch))(?:, (--.*))?")
_MARKS = re.compile(r"(?<=\S)  # (?:fails|origin).*")


@dataclass(frozen=True)
class Marked:
    name: str
    rule: str | None
    patch: str | None
    flags: tuple[str, ...]
    prelude: str
    body: str
    added: tuple[str, ...]
    removed: tuple[str, ...]

    @property
    def source(self):
        return self.prelude + self.body

    def lines_marked(self, mark):
        lines = enumerate(self.source.splitlines(), 1)
        return [at for at, line in lines if (marks := _MARKS.search(line)) and mark in marks[0]]

    def check_finding(self, outcome):
        """Returns the first error or warning, which has to be the marked one."""
        assert outcome.report["internal_errors"] == []
        finding = next(iter(outcome.of("error", "warning")), {})
        assert finding.get("rule") == self.rule, outcome.stderr
        assert [finding["location"]["line"]] == self.lines_marked("fails"), outcome.stderr
        assert ([finding["origin"]["line"]] if finding["origin"] else []) == self.lines_marked("origin"), outcome.stderr
        check_explain_agrees(finding)
        return finding

    def check_patch(self, miscast, *arguments):
        """Returns the outcome of a plain `fix`."""
        plain = outcome = miscast("fix", *self.flags, *arguments)
        if self.patch == "unsafe patch":
            assert plain.stdout == ""
            outcome = miscast("fix", "--unsafe", *self.flags, *arguments)
        assert outcome.report["internal_errors"] == []
        assert changed_lines(outcome.stdout, "+") == self.added, outcome.stderr
        if self.removed or self.patch == "no patch":
            assert changed_lines(outcome.stdout, "-") == self.removed, outcome.stderr
        return plain

    def check(self, miscast, folder):
        """For a program with one fault or none, in as few runs as can be."""
        (folder / "program.py").write_text(self.source)
        if self.rule is None:
            outcome = miscast("run", *self.flags, "program.py")
            assert outcome.report["internal_errors"] == []
            assert (outcome.status, outcome.of("error", "warning")) == (0, []), outcome.stderr
        else:
            outcome = self.check_patch(miscast, "program.py")
            assert outcome.of("error", "warning") == [self.check_finding(outcome)], outcome.stderr


def changed_lines(diff, sign):
    lines = re.findall(rf"^[{sign}](?![{sign}]{{2}} )(.*)$", diff, re.MULTILINE)
    return tuple(_MARKS.sub("", line) for line in lines)


def parse(text):
    prelude, *sections = re.split(r"^(?=## )", text, flags=re.MULTILINE)
    for section in sections:
        heading = _HEADING.fullmatch(section.partition("\n")[0])
        assert heading, f"not a heading: {section.splitlines()[0]}"
        name, rule, patch, flags = heading.groups("")
        added, removed = (tuple(re.findall(rf"^#[{sign}](?: |$)(.*)$", section, re.MULTILINE)) for sign in "+-")
        assert bool(added or removed) == (patch in ("patch", "unsafe patch")), (
            f"{name}: the heading and the lines differ"
        )
        body = re.sub(r"^#[-+](?: .*)?\n", "", section, flags=re.MULTILINE)
        yield Marked(name, rule or None, patch or None, tuple(flags.split()), prelude, body, added, removed)


def programs_in(folder):
    return [program for path in sorted(folder.glob("*.txt")) for program in parse(path.read_text(encoding="utf-8"))]
