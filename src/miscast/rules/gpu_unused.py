"""gpu-unused: the program looked for a GPU, found one, and then trained on the CPU."""

import ast

from miscast.model.evidence import Evidence
from miscast.model.findings import Note
from miscast.model.places import Span
from miscast.model.verdicts import Verdict
from miscast.rules.shared.drafts import draft
from miscast.source.files import code_at

RULE = "gpu-unused"

_HOUSEKEEPING = ("manual_seed", "manual_seed_all", "empty_cache", "synchronize", "set_rng_state", "set_rng_state_all")


def judge(evidence: Evidence) -> Verdict | None:
    question = next((span for span in evidence.places if not _only_guards_housekeeping(span)), None)
    if question is None:
        return None
    finding = draft(
        evidence,
        RULE,
        "device",
        "the program looked for a GPU and then trained on the CPU",
        severity="note",
        origin=question,
        got="cpu",
        notes=[Note("it found a GPU here, and put no tensor on it", question)],
        advice="move the model and its batches to the GPU, with `.to(device)`",
    )
    return Verdict(finding)


def _only_guards_housekeeping(question: Span) -> bool:
    """A seeding helper asks for a GPU in programs that never mean to use one."""
    code = code_at(question)
    statement = code.statement.node if code else None
    return isinstance(statement, ast.If) and not statement.orelse and all(map(_is_housekeeping, statement.body))


def _is_housekeeping(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr=name))):
            return name in _HOUSEKEEPING
        case ast.Assign(targets=[target]):
            return "backends." in ast.unparse(target) or "cudnn." in ast.unparse(target)
    return False
