"""Builds the evidence of one call from a source text, which is never run, and reads the verdict back as text."""

import ast
from dataclasses import dataclass, field
from textwrap import dedent

from miscast import rules
from miscast.model.evidence import Evidence
from miscast.model.operands import Operand
from miscast.model.origins import How, Step
from miscast.model.verdicts import Verdict
from miscast.source.files import source_file
from miscast.source.syntax import callee_name

IMPORTS = "import jax\nimport jax.numpy as jnp\nimport numpy as np\nimport tensorflow as tf\nimport torch\n\n"


@dataclass(frozen=True)
class Judged:
    rule: str
    culprit: str | None = None  # the expression under the primary label
    origin: str | None = None
    got: str | None = None
    wanted: str | None = None
    edit: str | None = None  # the lines that the best fix writes
    verdict: Verdict | None = field(default=None, compare=False, repr=False)


class Call:
    """`expression` is the call that failed or looks wrong, as `source` spells it."""

    def __init__(self, path, source, expression):
        path.write_text(IMPORTS + dedent(source), encoding="utf-8")
        self._file = source_file(str(path))
        self._call = self._find(expression, self._file.walk())

    def span(self, text):
        return self._find(text, self._file.walk()).span

    def operand(self, text, dtype, device="cpu", *, made=None, how=How.MADE, parameter="input", **more):
        """The value of `text` within the call, if it is written there. `made` is the expression that it came from."""
        if made is not None:
            maker = self._find(made, self._file.walk())
            more["history"] = (Step(how, callee_name(maker.node) or "", dtype, device, (maker.span,)),)
        if text is not None:
            more |= {"span": self._find(text, self._call.statement.walk()).span, "is_span_exact": True}
        return Operand(parameter, dtype, device=device, **more)

    def judge(self, facts, *operands, operation=None, **more):
        operation = operation or callee_name(self._call.node)
        verdict = rules.judge(Evidence(facts, operation, (self._call.span,), operands, is_direct=True, **more))
        if verdict is None:
            return None
        finding, text = verdict.finding, self._file.text
        culprit = next((text(label.span) for label in finding.labels if label.primary), None)
        origin = finding.origin and text(finding.origin)
        edit = finding.best_fix and self._written_by(finding.best_fix.edits)
        return Judged(finding.rule, culprit, origin, finding.got, finding.wanted, edit, verdict)

    def _written_by(self, edits):
        lines = self._file.lines
        text = "".join(lines)
        for edit in sorted(edits, key=lambda each: each.span)[::-1]:
            ends = (edit.span.line, edit.span.column), (edit.span.end_line, edit.span.end_column)
            start, end = (len("".join(lines[: line - 1])) + column - 1 for line, column in ends)
            text = text[:start] + edit.text + text[end:]
        return "\n".join(line.strip() for line in text.splitlines(keepends=True) if line not in lines)

    @staticmethod
    def _find(text, among):
        found = [code for code in among if isinstance(code.node, ast.expr) and code.text == text]
        assert found, f"no expression `{text}`"
        return max(found, key=lambda code: code.span)
