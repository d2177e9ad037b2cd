"""A source file as text and as a syntax tree, with the way between nodes and spans."""

import ast
import linecache
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from miscast.model.places import Span

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
Node = TypeVar("Node", bound=ast.AST)


class SourceFile:
    def __init__(self, path: str, lines: tuple[str, ...]) -> None:
        self.path, self.lines = path, lines
        self.tree = parsed("".join(lines)) or ast.Module([], [])
        self.parents = _parents_in(self.tree)
        self._by_kinds: dict[tuple[type, ...], list[Any]] = {}

    def column(self, line: int, byte_offset: int) -> int:
        return len(self.lines[line - 1].encode()[:byte_offset].decode(errors="ignore")) + 1

    def text(self, span: Span) -> str:
        lines = list(self.lines[span.line - 1 : span.end_line])
        if lines:
            lines[-1] = lines[-1][: span.end_column - 1]
            lines[0] = lines[0][span.column - 1 :]
        return "".join(lines)

    def walk(self) -> Iterator["Code"]:
        return (Code(self, node) for node in (self.tree, *self.parents))

    def on_line(self, line: int) -> list["Code"]:
        """The expressions and statements that reach over the line, outer ones first."""
        return [Code(self, node) for node in self._by_line.get(line, ())]

    def nodes(self, *kinds: type[Node]) -> list[Node]:
        """In the order of a walk, which is made once for each set of kinds."""
        if kinds not in self._by_kinds:
            self._by_kinds[kinds] = [node for node in self.parents if isinstance(node, kinds)]
        return self._by_kinds[kinds]

    @cached_property
    def _by_line(self) -> dict[int, list[ast.AST]]:
        found: dict[int, list[ast.AST]] = {}
        for node in self.parents:
            if isinstance(node, (ast.expr, ast.stmt)):
                for line in range(node.lineno, (node.end_lineno or node.lineno) + 1):
                    found.setdefault(line, []).append(node)
        return found


@dataclass(frozen=True)
class Code:
    """A node of the syntax tree, which knows its file."""

    file: SourceFile
    node: ast.AST

    def at(self, node: ast.AST) -> "Code":
        return Code(self.file, node)

    @property
    def span(self) -> Span:
        node, file = self.node, self.file
        assert isinstance(node, (ast.expr, ast.stmt, ast.keyword, ast.arg))
        last = node.end_lineno or node.lineno
        start, end = file.column(node.lineno, node.col_offset), file.column(last, node.end_col_offset or 0)
        return Span(file.path, node.lineno, start, last, end, self.scope_name)

    @property
    def text(self) -> str:
        return self.file.text(self.span)

    @property
    def parent(self) -> "Code | None":
        parent = self.file.parents.get(self.node)
        return None if parent is None else self.at(parent)

    @property
    def parent_node(self) -> ast.AST | None:
        return self.file.parents.get(self.node)

    def ancestors(self) -> Iterator["Code"]:
        code = self.parent
        while code is not None:
            yield code
            code = code.parent

    def walk(self) -> Iterator["Code"]:
        return map(self.at, ast.walk(self.node))

    def enclosing(self, *kinds: type[ast.AST]) -> "Code | None":
        node = self.parent_node
        while node is not None and not isinstance(node, kinds):
            node = self.file.parents.get(node)
        return None if node is None else self.at(node)

    @property
    def statement(self) -> "Code":
        return self if isinstance(self.node, ast.stmt) else self.enclosing(ast.stmt) or self

    @property
    def function(self) -> "Code | None":
        return self.enclosing(ast.FunctionDef, ast.AsyncFunctionDef)

    @property
    def scope(self) -> "Code":
        """The function around this node, or else the module."""
        return self.function or self.at(self.file.tree)

    @property
    def scope_name(self) -> str:
        """The `__qualname__` of the function or class around this node."""
        name = ""
        for code in self.ancestors():
            if isinstance(code.node, FunctionNode | ast.ClassDef):
                separator = "." if isinstance(code.node, ast.ClassDef) else ".<locals>."
                name = code.node.name + separator + name if name else code.node.name
        return name

    def contains(self, other: "Code") -> bool:
        return other == self or self in other.ancestors()


def _parents_in(tree: ast.AST) -> dict[ast.AST, ast.AST]:
    """In the order of `ast.walk`, at a third of its cost. A check of a large project reads a million nodes."""
    parents: dict[ast.AST, ast.AST] = {}
    nodes = [tree]
    for node in nodes:
        for field in node._fields:
            value = getattr(node, field, None)
            for child in value if type(value) is list else (value,):
                if isinstance(child, ast.AST):
                    parents[child] = node
                    nodes.append(child)
    return parents


def parsed(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python has already shown the code's own warnings
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


def source_file(path: str) -> SourceFile:
    """Read through `linecache`, which serves the patched text during a trial and a notebook's cells."""
    return _with_tree(path, tuple(linecache.getlines(path)))


@lru_cache(maxsize=64)
def _with_tree(path: str, lines: tuple[str, ...]) -> SourceFile:
    return SourceFile(path, lines)


def code_at(span: Span | None) -> Code | None:
    """The expression or statement that a span, or an instruction's position, stands for."""
    return None if span is None else _code_at(source_file(span.file), span)


@lru_cache(maxsize=1024)
def _code_at(file: SourceFile, span: Span) -> Code | None:
    ending_here = [code for code in file.on_line(span.end_line) if code.span.end == span.end]
    exact = [code for code in ending_here if code.span == span]
    if exact:
        return exact[-1]
    # For a method called on a later line than its receiver, Python starts the position at the method's name.
    for code in reversed(ending_here):
        attribute = code.node.func if isinstance(code.node, ast.Call) else code.node
        if isinstance(attribute, ast.Attribute) and attribute.end_lineno == span.line > attribute.lineno:
            return code
    return None


def forget_trees() -> None:
    _with_tree.cache_clear()
    _code_at.cache_clear()


def tighten(span: Span) -> Span:
    """Python gives a loop's step the whole `for` statement. Point at what it iterates over."""
    code = code_at(span)
    if code is not None and isinstance(code.node, (ast.For, ast.AsyncFor)):
        return code.at(code.node.iter).span
    return span
