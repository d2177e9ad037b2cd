"""Whether a loop over batches goes on to the last one, and takes it as it comes, wherever in the pass it stands."""

import ast
import inspect
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from miscast.model.places import Span
from miscast.source.files import Code
from miscast.source.frames import Frame, stored_attributes
from miscast.source.loops import Measure, runs_to_its_end
from miscast.source.syntax import callee_name

_PASSING_ON = frozenset({"enumerate", "iter", "progress_bar", "tqdm", "track"})
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp)
_HANDING_ON = (ast.Call, ast.keyword, ast.Slice, ast.Subscript, ast.Tuple)
_NEW_LOADER = object()
_TELLING = re.compile(r"add_\w+|debug|display|format|info|log\w*|print\w*|set_description|set_postfix|write")


def is_plain_pass(frame: Frame, is_loader: Callable[[Any], bool], measure: Measure, batches: int) -> bool:
    """`frame` is waiting for the next of a loader's `batches`."""
    if frame.frame.f_code.co_flags & inspect.CO_GENERATOR or (found := _loop_at(frame.code)) is None:
        return False
    loop, clause = found
    layers = list(_layers(frame, clause.iter))
    own_iterator = frame.variables.get(".0")  # of a comprehension
    if not (layers[-1] is _NEW_LOADER or is_loader(layers[-1]) or is_loader(own_iterator)):
        return False
    is_counted = len(layers) > 1
    counter = ast.unparse(clause.target.elts[0]) if is_counted and isinstance(clause.target, ast.Tuple) else None
    if any(_is_an_offset(each) or callee_name(each.node) == "next" for each in loop.walk()):
        return False
    is_placed = any(_is_a_position(each, counter, frame, is_loader) for each in loop.walk())
    return not is_placed and runs_to_its_end(frame, loop, measure, batches)


def depends_on_place(frames: list[Frame], loop: Span) -> bool:
    """Whether a line inside this loop takes rows at an offset, or runs only for some numbers of a counter."""
    for depth, frame in enumerate(frames):
        if frame.code and frame.span.file == loop.file and _is_in(frame.code, loop.line):
            return _is_placed(frame, loop.line) or any(_is_placed(inner, 0) for inner in frames[:depth])
    return False


def _is_in(code: Code, line: int) -> bool:
    """A trainer's loop has the line of the call that runs it."""
    loops = (each.node for each in code.ancestors() if isinstance(each.node, ast.For))
    return code.span.line == line or any(each.iter.lineno == line for each in loops)


def _is_placed(frame: Frame, first_line: int) -> bool:
    if (code := frame.code) is None:
        return False
    tests = (each.node.test for each in code.ancestors() if isinstance(each.node, ast.If))
    parts = (node for test in tests if test.lineno > first_line for node in ast.walk(test))
    return any(_picks_rounds(node, frame) for node in parts) or any(map(_is_an_offset, code.walk()))


def _picks_rounds(node: ast.AST, frame: Frame) -> bool:
    match node:
        case ast.BinOp(left=ast.Name() | ast.Attribute() | ast.BinOp(), op=ast.Mod()):
            return True
        case ast.Compare(left=ast.Name() as counter):
            return type(frame.look_up(counter)) is int
    return False


def _loop_at(code: Code | None) -> tuple[Code, ast.For | ast.comprehension] | None:
    """Python 3.11 points at the whole of a comprehension, and later ones at what it goes through."""
    if code is None:
        return None
    for each in (code, *islice(code.ancestors(), 2)):
        if isinstance(node := each.node, ast.For) and node.iter is code.node:
            return each, node
        if isinstance(node, _COMPREHENSIONS) and code.node in (node, node.generators[0].iter):
            return each, node.generators[0]
    return None


def _layers(frame: Frame, node: ast.AST) -> Iterator[Any]:
    """From the outside in: `enumerate` for each counter, and last the source of the items."""
    while isinstance(node, ast.Call) and node.args and callee_name(node) in _PASSING_ON:
        if callee_name(node) == "enumerate":
            yield enumerate
        node = node.args[0]
    value = _NEW_LOADER if callee_name(node) == "DataLoader" else frame.look_up(node)
    value = stored_attributes(value).get("iterable", value)  # of a progress bar
    if type(value) is enumerate:
        yield enumerate
        value = value.__reduce__()[1][0]
    yield value


def _is_an_offset(code: Code) -> bool:
    """`results[start : start + size]` is short only at the end of the data."""
    if not isinstance(node := code.node, ast.Slice) or node.lower is None or node.upper is None:
        return False
    return any(isinstance(each, ast.Name) for each in ast.walk(node.lower))


def _is_a_position(use: Code, counter: str | None, frame: Frame, is_loader: Callable[[Any], bool]) -> bool:
    """Whether the counter may pick rows, here or in a function, or is compared with what may mark the last batch."""
    if not isinstance(use.node, ast.Name) or use.node.id != counter or any(map(_is_told, use.ancestors())):
        return False
    part = use
    while (outer := part.parent) is not None and isinstance(outer.node, ast.BinOp):
        if isinstance(outer.node.op, ast.Mult | ast.Mod):
            return isinstance(outer.node.op, ast.Mult)
        part = outer
    if not isinstance(comparison := part.parent_node, ast.Compare):
        return isinstance(use.node.ctx, ast.Load) and isinstance(part.parent_node, _HANDING_ON)
    others = [each for each in (comparison.left, *comparison.comparators) if each is not part.node]
    return not all(_is_an_end(each, frame, is_loader) for each in others)


def _is_told(code: Code) -> bool:
    is_text = isinstance(code.node, ast.BinOp) and isinstance(getattr(code.node.left, "value", None), str)
    return is_text or isinstance(code.node, ast.JoinedStr) or bool(_TELLING.fullmatch(callee_name(code.node) or ""))


def _is_an_end(node: ast.AST, frame: Frame, is_loader: Callable[[Any], bool]) -> bool:
    """The first and the last batch of a cut pass have the numbers that these give."""
    match node:
        case ast.Constant(value=0):
            return True
        case ast.BinOp(left=length, op=ast.Sub(), right=ast.Constant(value=1)):
            return _is_an_end(length, frame, is_loader)
        case ast.Call(func=ast.Name(id="len"), args=[sized]):
            return is_loader(list(_layers(frame, sized))[-1])
    return False
