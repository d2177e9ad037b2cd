"""unfinished-save: a dataset whose `save` never finished loads without an error, and is empty."""

from miscast.model.evidence import Evidence
from miscast.model.facts import UnfinishedSave
from miscast.model.findings import Note
from miscast.model.verdicts import Verdict
from miscast.rules.rule import Rule

RULE = Rule("unfinished-save", "spec", "warning")


@RULE.judges
def judge(evidence: Evidence, facts: UnfinishedSave) -> Verdict | None:
    finding = RULE.draft(
        evidence,
        "the dataset was never saved to its end, so it loads as empty",
        notes=[Note("the program that wrote it was stopped, failed, or is still running")],
        advice="save the dataset again, and let `save` return before loading it",
    )
    return Verdict(finding)
