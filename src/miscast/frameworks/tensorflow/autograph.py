"""Maps the code that AutoGraph generates back to the expressions that it was made from.

AutoGraph's own source map has lines only, and naming an operand takes columns.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import gast
from tensorflow.python.autograph.pyct import anno, ast_util, origin_info, parser

from miscast.frameworks.common import guard
from miscast.frameworks.common.patches import Function, Patches
from miscast.model.places import Span
from miscast.source.files import code_at, source_file
from miscast.source.generated import GENERATED, Generated, Position
from miscast.source.ownership import IS_USER_FILE, absolute_path

# By the id of an origin, which AutoGraph hands on from a node to those that replace it. The origin keeps its id alive.
Positions = dict[int, tuple[object, Position]]

_converting: list[tuple[str, Positions]] = []  # AutoGraph converts one function at a time, under a lock


def install(patches: Patches) -> None:
    patches.wrap(origin_info, "resolve_entity", _note_positions)
    patches.wrap(origin_info, "create_source_map", _register)


def _note_positions(resolve: Callable[..., None], root: Any, source: str, entity: Any) -> None:
    resolve(root, source, entity)
    with guard.investigating():
        filename = entity.__code__.co_filename
        _converting[:] = [(filename, dict(_positions_in(root)) if IS_USER_FILE[filename] else {})]


def _positions_in(root: Any) -> Any:
    for node in gast.walk(root):
        origin = anno.getanno(node, anno.Basic.ORIGIN, default=None)
        if origin is not None and getattr(node, "end_lineno", None) is not None:
            # A function's source is dedented before it is parsed. A lambda is parsed where it stands.
            right = 0 if isinstance(root, gast.Lambda) else origin.loc.col_offset - node.col_offset
            first, last = origin.loc.lineno, origin.loc.lineno + node.end_lineno - node.lineno
            yield id(origin), (origin, (first, node.col_offset + right, last, node.end_col_offset + right))


def _register(create: Function, nodes: Any, code: str, filepath: str) -> Any:
    if _converting:
        original, positions = _converting.pop()
        GENERATED[filepath] = Generated(original, _SourceMap(absolute_path(original), positions, nodes, code).resolve)
    return create(nodes, code, filepath)


class _SourceMap:
    def __init__(self, path: str, positions: Positions, nodes: Any, code: str) -> None:
        self._path, self._positions = path, positions
        self._generated = (nodes, code) if positions else ((), "")

    @cached_property
    def _pairs(self) -> list[tuple[Position, Position]]:
        """Generated positions with their originals, the smallest first."""
        nodes, code = self._generated
        pairs = []
        for before, after in ast_util.parallel_walk(nodes, parser.parse(code, preamble_len=0, single_node=False)):
            known = self._positions.get(id(anno.getanno(before, anno.Basic.ORIGIN, default=None)))
            if known is not None and getattr(after, "end_lineno", None) is not None:
                pairs.append(((after.lineno, after.col_offset, after.end_lineno, after.end_col_offset), known[1]))
        return sorted(pairs, key=lambda pair: (pair[0][2] - pair[0][0], pair[0][3] - pair[0][1]))

    def resolve(self, position: Position) -> Span:
        around = (found for made, found in self._pairs if made[:2] <= position[:2] and position[2:] <= made[2:])
        first, start, last, end = next(around, None) or min(found for _, found in self._positions.values())
        file = source_file(self._path)
        if last > len(file.lines):
            return Span(self._path, first, start + 1, last, end + 1)
        span = Span(self._path, first, file.column(first, start), last, file.column(last, end))
        code = code_at(span)
        return span if code is None else code.span
