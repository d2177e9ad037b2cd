"""The README shows what the commands really do."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"```console\n\$ miscast (.*?)\n(.*?)```", README, re.DOTALL))


@pytest.mark.parametrize("command", EXAMPLES)
def test_each_example_prints_what_it_shows(miscast, command):
    shown = EXAMPLES[command]
    outcome = miscast(*shlex.split(command), cwd=ROOT)
    assert re.fullmatch(".*".join(map(re.escape, shown.split("...\n"))), outcome.stderr, re.DOTALL), outcome.stderr
    assert outcome.status == 1


@pytest.mark.parametrize("command", re.findall(r"^\| `miscast ((?:check|run|fix) .*?)`", README, re.MULTILINE))
def test_the_commands_in_the_table_find_the_examples_fault(command, miscast, write):
    write("train.py", (ROOT / "examples/tagger.py").read_text())
    assert [each["rule"] for each in miscast(*shlex.split(command)).findings] == ["device-mismatch"]


def test_every_page_is_listed_and_every_link_leads_somewhere():
    pages = sorted(ROOT.glob("docs/*.md"))
    assert sorted({ROOT / link for link in re.findall(r"\]\((docs/[\w-]+\.md)", README)}) == pages
    for page in pages:
        for link in re.findall(r"\]\(([\w./-]+\.md)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
