"""The stretches of tensor code in a file that have no line that ran."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from miscast.model.places import Span
from miscast.source.cells import cell_of
from miscast.source.files import Code, SourceFile
from miscast.source.tensor_code import TensorCode


def gaps(file: SourceFile, ran: set[int], tensor_code: TensorCode) -> Iterator[Span]:
    """Neighbouring statements make one place. That of a function is its body, since its `def` has run."""

    def has_run(statement: ast.stmt) -> bool:
        first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
        return not ran.isdisjoint(range(first, (statement.end_lineno or first) + 1))

    def in_block(block: Sequence[ast.stmt]) -> Iterator[Span]:
        for was_reached, statements in groupby(block, has_run):
            if was_reached:
                yield from (span for each in statements for inner in _blocks_of(each) for span in in_block(inner))
                continue
            missed = (Code(file, each).span for each in statements if tensor_code.is_in(each, file))
            for _, in_one_cell in groupby(missed, cell_of):
                spans = list(in_one_cell)
                yield replace(spans[0], end_line=spans[-1].end_line, end_column=spans[-1].end_column)

    # An imported module's own demonstration is no part of this program.
    unused = (each for each in file.tree.body if _is_entry_point(each) and has_run(each))
    demonstrations = [each for each in unused if isinstance(each, ast.If) and not any(map(has_run, each.body))]
    return in_block([each for each in file.tree.body if each not in demonstrations])


def _blocks_of(statement: ast.stmt) -> list[list[ast.stmt]]:
    """Leaves out handlers and branches that raise, which a longer run should not reach either."""
    if isinstance(statement, ast.Match):
        return [case.body for case in statement.cases]
    blocks = [block for name in ("body", "orelse", "finalbody") if (block := getattr(statement, name, None))]
    return [block for block in blocks if not (isinstance(statement, ast.If) and isinstance(block[-1], ast.Raise))]


def _is_entry_point(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"
