"""The program as one candidate edit would leave it, with what a trial has shown about it."""

import ast
import io

from miscast.fix.proof import Step
from miscast.fix.trials import Trial
from miscast.model.places import Span
from miscast.source import neighbours
from miscast.source.edits import EditedText
from miscast.source.files import Code, SourceFile, source_file
from miscast.source.index import CALLED_AS_AN_OBJECT, Index

_WHOLE_VALUES = (ast.Call, ast.IfExp, ast.BinOp, ast.UnaryOp, ast.DictComp, ast.ListComp)


class EditedProgram:
    def __init__(self, trial: Trial, step: Step) -> None:
        self._ran, self._edits, self._origin = trial.ran, step.fix.edits, step.fault.origin
        # Edits that only remove leave no new text to start from, so the old text is read.
        edited = {edit.span.file for edit in self._edits} if any(edit.text for edit in self._edits) else ()
        self._texts = {path: self._edited_text(path) for path in edited}
        paths = [*(span.file for span in step.fault.stack), *(edit.span.file for edit in self._edits), *trial.ran]
        self._files = {file.path: file for file in neighbours.with_imports(map(source_file, paths))}
        self._files |= {path: SourceFile(path, tuple(io.StringIO(each.text))) for path, each in self._texts.items()}
        self.calls = [call for span in step.fault.stack if (call := self._call_at(span))]  # the failed one first
        functions = ((outer, inner.function) for inner, outer in zip(self.calls, self.calls[1:], strict=False))
        entered = {
            call: function
            for call, function in functions
            if function and getattr(function.node, "name", "") in CALLED_AS_AN_OBJECT
        }
        self.index = Index(self._files.values(), entered)

    def original(self, code: Code) -> Span:
        text = self._texts.get(code.file.path)
        return text.original_span(code.span) if text else code.span

    def changed(self) -> list[Code]:
        """The expressions whose values the edits change."""
        spans = [span for path, text in self._texts.items() for span in text.new_spans(path)]
        spans = spans or [edit.span for edit in self._edits]
        return list(dict.fromkeys(code for span in spans for code in _values_at(self._files[span.file], span)))

    def has_run(self, code: Code) -> bool:
        """Lines are all that is recorded, so a part of one that may be skipped counts as not run."""
        if not self._texts and any(edit.span.covers(code.span) for edit in self._edits):
            return True  # it is gone from the patched program
        if self.calls and self.calls[0].contains(code) and code.enclosing(ast.Lambda):
            return True  # a branch or a body, which the failed call has traced
        inner = code
        for outer in code.ancestors():
            if any(map(inner.contains, self.calls)):
                return True
            if isinstance(outer.node, ast.Lambda) and self._origin and self.original(outer).covers(self._origin):
                return True  # it made the value that was at fault
            if _may_skip(outer.node, inner.node):
                return False
            if isinstance(inner.node, ast.stmt):
                break
            inner = outer
        span = self.original(code if hasattr(code.statement.node, "body") else code.statement)
        return not self._ran.get(span.file, frozenset()).isdisjoint(range(span.line, span.end_line + 1))

    def _edited_text(self, path: str) -> EditedText:
        edits = (edit for edit in self._edits if edit.span.file == path)
        return EditedText("".join(source_file(path).lines)).edited(edits)

    def _call_at(self, span: Span) -> Code | None:
        """The innermost that ends there: a conversion that is appended to a call takes no room in the original."""
        shift = sum(edit.text.count("\n") + edit.span.end_line - edit.span.line for edit in self._edits)
        lines = range(span.end_line - shift, span.end_line + shift + 1)
        codes = (code for code in self._files[span.file].walk() if isinstance(code.node, ast.expr | ast.AugAssign))
        places = ((code, self.original(code)) for code in codes if getattr(code.node, "end_lineno", 0) in lines)
        found = [code for code, place in places if place.end == span.end and place.start <= span.start]
        return next((code for code in reversed(found) if not isinstance(code.node, ast.Attribute)), None)


def _values_at(file: SourceFile, span: Span) -> list[Code]:
    """What is assigned to the targets within the span, or else the smallest whole expression around it."""
    near = [
        code
        for code in file.walk()
        if isinstance(code.node, (ast.Assign, *_WHOLE_VALUES))
        and code.node.lineno <= span.end_line
        and span.line <= (code.node.end_lineno or 0)
    ]
    if values := [
        code.at(code.node.value)
        for code in near
        if isinstance(code.node, ast.Assign) and span.covers(code.at(code.node.targets[0]).span)
    ]:
        return [value.at(part) for value in values for part in getattr(value.node, "elts", [value.node])]
    statements = [code for code in near if isinstance(code.parent_node, ast.Expr) and span.covers(code.span)]
    bracketed = [code for code in near if isinstance(code.node, ast.IfExp) and file.text(span) == f"({code.text})"]
    around = [code for code in near if isinstance(code.node, _WHOLE_VALUES) and code.span.covers(span)]
    return statements or bracketed or around[-1:]


def _may_skip(outer: ast.AST, inner: ast.AST) -> bool:
    if isinstance(outer, ast.IfExp):
        return inner is not outer.test
    if isinstance(outer, ast.BoolOp):
        return inner is not outer.values[0]
    is_on_the_line_of_its_test = isinstance(inner, ast.stmt) and inner.lineno == getattr(outer, "lineno", None)
    is_filtered = any(loop.ifs and inner is not loop for loop in getattr(outer, "generators", ()))
    return isinstance(outer, ast.Lambda) or is_filtered or is_on_the_line_of_its_test
