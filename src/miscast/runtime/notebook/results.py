"""What a kernel does with values: `display`, and the names `_`, `_3` and `Out` for the results of cells."""

import ast
import re
from dataclasses import dataclass
from typing import Any

_RESULT = "_miscast_result"
_NAMES = re.compile(r"_{1,3}|_\d+|Out")
_LATEST = ("_", "__", "___")


@dataclass(frozen=True)
class DisplayHandle:
    display_id: object

    def display(self, value: object, **options: object) -> None:
        display(value)

    update = display


def display(*values: object, display_id: object = None, **options: object) -> DisplayHandle | None:
    for value in values:
        print(repr(value))
    return DisplayHandle(display_id) if display_id else None


def are_read_in(tree: ast.Module | None) -> bool:
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name)) if tree else ()
    return any(isinstance(name.ctx, ast.Load) and _NAMES.fullmatch(name.id) for name in names)


class Results:
    """They keep tensors alive, so only a notebook that reads them has any."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self._variables = variables
        self._by_count: dict[int, object] = {}
        self._latest: dict[str, object] = dict.fromkeys(_LATEST, "")
        variables.update(self._latest, Out=self._by_count)

    def catch(self, tree: ast.Module, lines: list[str]) -> None:
        """Change the cell so that it leaves its value for `keep`. A semicolon means that it has none."""
        last = tree.body[-1] if tree.body else None
        if isinstance(last, ast.Expr) and last.end_lineno:
            rest = lines[last.end_lineno - 1].encode()[last.end_col_offset :]
            if not rest.lstrip().startswith(b";"):
                tree.body[-1] = ast.copy_location(ast.Assign([ast.Name(_RESULT, ast.Store())], last.value), last)
                ast.fix_missing_locations(tree)

    def keep(self, count: int) -> None:
        value = self._variables.pop(_RESULT, None)
        if value is None:
            return
        self._by_count[count] = self._variables[f"_{count}"] = value
        if all(self._variables.get(name, ours) is ours for name, ours in self._latest.items()):  # else the user's
            self._latest = dict(zip(_LATEST, (value, *self._latest.values()), strict=False))
            self._variables.update(self._latest)
