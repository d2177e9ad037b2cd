"""A new rule is one source file and one page, with no edit to any other file."""

import json
import shutil
from pathlib import Path

import pytest
from support.commands import python

import miscast

SOURCE = """
from miscast.model.evidence import Evidence
from miscast.model.facts import {facts}
from miscast.model.verdicts import Verdict
from miscast.rules.rule import Rule

RULE = Rule("{name}", "dtype", "{severity}")


@RULE.judges
def judge(evidence: Evidence, facts: {facts}) -> Verdict | None:
    seen = ", ".join(f"{{each.parameter}} from {{each.values.lowest:g}}" for each in evidence.operands)
    return Verdict(RULE.draft(evidence, seen, culprits=evidence.operands[:1]))
"""
NEW_RULES = [
    ("half-sum", "warning", "Returned", "calls: cumsum cumprod\ndtypes: bfloat16 float16"),
    ("negative-class", "error", "Raised", r"raises: Class values must be non-\w+"),
]
PROGRAM = """
import torch
torch.ones(3).cumsum(0)
torch.ones(3, dtype=torch.bfloat16).cumsum(0)
torch.nn.functional.one_hot(torch.tensor([1, -2]))
"""


@pytest.fixture
def extended(tmp_path, write):
    """Runs a copy of miscast that has the new rules."""
    shutil.copytree(Path(miscast.__file__).parent, tmp_path / "site" / "miscast")
    for name, severity, facts, claims in NEW_RULES:
        source = SOURCE.format(name=name, severity=severity, facts=facts)
        write(f"site/miscast/rules/dtype/{name.replace('-', '_')}.py", source)
        write(f"site/miscast/rules/dtype/{name}.md", f"---\n{claims}\n---\n# {name}\n\nWhat it is.\n\nWhy it is.\n")
    (folder := tmp_path / "project").mkdir()
    return lambda *arguments: python(
        "-m", "miscast", *arguments, cwd=folder, env={"PYTHONPATH": str(tmp_path / "site")}
    )


def test_new_rules_see_the_calls_that_their_pages_claim(extended, write):
    program = write("project/train.py", PROGRAM)
    outcome = extended("run", "--report", "report.json", "train.py")
    findings = json.loads(program.with_name("report.json").read_text())["findings"]
    assert sorted((each["location"]["line"], each["rule"], each["message"]) for each in findings) == [
        (3, "half-sum", "input from 1, result from 1"),
        (4, "negative-class", "input from -2"),
    ], outcome.stderr


def test_explain_knows_a_new_rule_and_its_message(extended):
    assert extended("explain", "half-sum").stdout == "half-sum\n\nWhat it is.\n\nWhy it is.\n"
    outcome = extended("explain", "RuntimeError: Class values must be non-negative.")
    assert "error[negative-class]: what it is" in outcome.stdout
