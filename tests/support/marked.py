"""Faulty programs whose comments say what miscast has to find in them.

A file holds several, each under a `## name: rule` heading, after a prelude that they share. `# fails` marks the
finding's line and `# origin` its origin's. A line `#+ text` is one that the patch has to add, and without any there
has to be no patch. `## name: clean` heads a correct program.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from support.explained import check_explain_agrees


@dataclass(frozen=True)
class Marked:
    name: str
    rule: str
    source: str
    added: tuple[str, ...]

    def lines_marked(self, mark):
        return [at for at, line in enumerate(self.source.splitlines(), 1) if re.search(rf"# .*\b{mark}\b", line)]

    def check(self, miscast, folder):
        (folder / "program.py").write_text(self.source)
        outcome = miscast("run" if self.rule == "clean" else "fix", "program.py")
        assert outcome.report["internal_errors"] == []
        if self.rule == "clean":
            assert (outcome.status, outcome.of("error", "warning")) == (0, []), outcome.stderr
            return
        assert [each["rule"] for each in outcome.of("error", "warning")] == [self.rule], outcome.stderr
        finding = outcome.of("error", "warning")[0]
        check_explain_agrees(finding)
        assert [finding["location"]["line"]] == self.lines_marked("fails"), outcome.stderr
        assert ([finding["origin"]["line"]] if finding["origin"] else []) == self.lines_marked("origin"), outcome.stderr
        if finding["severity"] == "warning" and self.added:  # the edit changes what a working program computes
            assert outcome.stdout == ""
            outcome = miscast("fix", "--unsafe", "program.py")
        added = re.findall(r"^\+(?!\+\+) *(.*?)(?:  # .*)?$", outcome.stdout, re.MULTILINE)
        assert tuple(added) == self.added, outcome.stderr


def programs(path):
    prelude, *sections = re.split(r"^## ", Path(path).read_text(), flags=re.MULTILINE)
    for section in sections:
        heading, _, body = section.partition("\n")
        name, _, rule = heading.rpartition(": ")
        added = tuple(re.findall(r"^#\+ (.*)$", body, re.MULTILINE))
        yield Marked(name, rule, prelude + re.sub(r"^#\+ .*\n", "", body, flags=re.MULTILINE), added)
