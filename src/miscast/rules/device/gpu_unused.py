"""gpu-unused: the program looked for a GPU, found one, and then trained on the CPU."""

import ast
from collections.abc import Iterable

from miscast.model.evidence import Evidence
from miscast.model.facts import GpuUnused
from miscast.model.findings import Note
from miscast.model.places import Span
from miscast.model.verdicts import Verdict
from miscast.rules.rule import Rule
from miscast.source.files import code_at, source_file

RULE = Rule("gpu-unused", "device", "note")

_HOUSEKEEPING = ("manual_seed", "manual_seed_all", "empty_cache", "synchronize", "set_rng_state", "set_rng_state_all")


@RULE.judges
def judge(evidence: Evidence, facts: GpuUnused) -> Verdict | None:
    question = next((span for span in facts.questions if not _only_guards_housekeeping(span)), None)
    if question is None:
        return None
    finding = RULE.draft(
        evidence,
        "the program looked for a GPU and then trained on the CPU",
        origin=question,
        got="cpu",
        notes=[Note("it found a GPU here, and put no tensor on it", question)],
        advice=(
            "the program does place tensors on a device: check which one it chose, and that the model goes there"
            if places_tensors(span.file for span in (*evidence.stack, question))
            else "move the model and its batches to the GPU, with `.to(device)`"
        ),
    )
    return Verdict(finding)


def places_tensors(paths: Iterable[str]) -> bool:
    """Whether any of these files has code that could put a tensor on a GPU."""
    return any(_is_placement(node) for path in set(paths) for node in ast.walk(source_file(path).tree))


def _is_placement(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Attribute(attr="cuda" | "set_default_device" | "prepare")):
            return True
        case ast.Call(func=ast.Attribute(attr="to"), args=[place, *_]):
            return not ast.unparse(place).endswith(("'cpu'", "dtype", "16", "32", "64"))
        case ast.keyword(arg="device" | "device_map" | "accelerator", value=place):
            return ast.unparse(place) != "'cpu'"
    return False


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
