"""The user's loops that are running, and how many rounds each has. No expression is ever evaluated."""

import ast
import inspect
import operator
from collections.abc import Callable, Iterator
from typing import Any

from miscast.model.facts import Loop
from miscast.source.files import Code
from miscast.source.frames import UNKNOWN, Frame, stored_attributes
from miscast.source.syntax import callee_name

Measure = Callable[[Any], int | None]
"""Gives the length of a framework's object, such as a data loader, or None."""

_KEEP_THE_LENGTH = frozenset({"enumerate", "iter", "list", "progress_bar", "reversed", "sorted", "tqdm", "track"})
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv}
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def running_loops(frames: list[Frame], measure: Measure, batches: int | None = None) -> tuple[Loop, ...]:
    """Innermost first. `batches` is the length of a pass over data whose next batch is being fetched."""
    users = [each for each in frames if each.is_users and not each.frame.f_code.co_flags & inspect.CO_GENERATOR]
    found = []
    for frame in users:
        if (code := frame.code) is None:
            continue
        if frame is users[0] and batches is not None and not _is_iterated(code) and callee_name(code.node) != "next":
            found.append(Loop(None, batches))
        for statement in loops_around(code):
            is_the_pass = frame is users[0] and _is_iterated(code) and statement.node is code.parent_node
            found.append(_Reader(frame, measure).loop(statement, batches if is_the_pass else None))
    return tuple(found)


def runs_to_its_end(frame: Frame, loop: Code, measure: Measure, rounds: int) -> bool:
    """Whether nothing in a running loop of this many rounds would leave it early."""
    found = _Reader(frame, measure).loop(loop, rounds)
    return not found.may_break and (found.rounds or rounds) >= rounds


def loops_around(code: Code) -> Iterator[Code]:
    """Within its function, innermost first."""
    for outer in code.ancestors():
        if isinstance(outer.node, _SCOPES):
            return
        if isinstance(outer.node, ast.For | ast.While):
            yield outer


def _is_iterated(code: Code) -> bool:
    return isinstance(code.parent_node, ast.For) and code.parent_node.iter is code.node


class _Reader:
    def __init__(self, frame: Frame, measure: Measure) -> None:
        self._frame, self._measure = frame, measure

    def loop(self, code: Code, known_rounds: int | None) -> Loop:
        rounds = done = None
        match code.node:
            case ast.For(iter=iterated, target=target):
                rounds = self._length(iterated) or known_rounds
                numbers, current = self._range(iterated), self._number(target)
                done = numbers.index(current) if numbers and current is not None and current in numbers else None
            case ast.While(test=ast.Compare(left=counter, ops=[ast.Lt() | ast.LtE()], comparators=[end])):
                rounds = self._distance(counter, end, code)
        ends = [self._rounds_until(each, code) for each in code.walk() if self._leaves(each, code)]
        rounds = min(filter(None, (rounds, *(end + (done or 0) for end in ends if end))), default=None)
        return Loop(code.span, rounds, done, may_break=not all(ends))

    def _leaves(self, code: Code, loop: Code) -> bool:
        match code.parent_node:
            case ast.If(test=ast.Attribute() as option, body=body) if code.node in body:
                if self._frame.look_up(option) is False and not any(True for _ in self._strides(option, loop)):
                    return False  # `if args.dry_run: break`
        if isinstance(code.node, ast.Break):
            return next(loops_around(code), None) == loop
        return isinstance(code.node, ast.Return) and loop in loops_around(code)

    def _rounds_until(self, leaving: Code, loop: Code) -> int | None:
        """For `if counter >= end: break`."""
        match leaving.parent_node:
            case ast.If(test=ast.Compare(left=counter, ops=[ast.Gt() | ast.GtE() | ast.Eq()], comparators=[end])):
                return self._distance(counter, end, loop)
        return None

    def _distance(self, counter: ast.AST, end: ast.AST, loop: Code) -> int | None:
        """In rounds. A counter that the loop does not assign to is taken to go up by one."""
        now, last, strides = self._number(counter), self._number(end), list(self._strides(counter, loop))
        if now is None or last is None or min(strides, default=1) < 1:
            return None
        return max(-((now - last) // max(strides, default=1)), 1)

    def _strides(self, counter: ast.AST, loop: Code) -> Iterator[int]:
        """What each assignment in the loop adds to the counter, or 0 where that is not known."""
        name = ast.unparse(counter)
        for node in ast.walk(loop.node):
            match node:
                case ast.AugAssign(target=target, op=how, value=added) if ast.unparse(target) == name:
                    yield (self._number(added) or 0) * isinstance(how, ast.Add)
                case ast.Assign(targets=[target], value=value) if ast.unparse(target) == name:
                    is_a_sum = isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add)
                    now, then = self._number(counter), self._number(value)
                    is_known = is_a_sum and name in map(ast.unparse, ast.walk(value))
                    yield then - now if is_known and now is not None and then is not None else 0

    def _length(self, node: ast.AST) -> int | None:
        if (numbers := self._range(node)) is not None:
            return max(-((numbers.start - numbers.stop) // numbers.step), 0)  # `len` overflows
        if isinstance(node, ast.Call) and node.args:
            if callee_name(node) in _KEEP_THE_LENGTH:
                return self._length(node.args[0])
            if callee_name(node) == "zip":
                return min(filter(None, map(self._length, node.args)), default=None)
            return self._number(node.args[1]) if callee_name(node) == "islice" and len(node.args) == 2 else None
        value = self._frame.look_up(node)
        value = stored_attributes(value).get("iterable", value)  # of a progress bar
        if value is UNKNOWN:
            return None
        return len(value) if type(value) in (list, tuple, dict, range) else self._measure(value)

    def _range(self, node: ast.AST) -> range | None:
        if not (isinstance(node, ast.Call) and node.args):
            return None
        if callee_name(node) == "tqdm":
            return self._range(node.args[0])
        if callee_name(node) not in ("range", "trange"):
            return None
        bounds = [bound for bound in map(self._number, node.args) if bound is not None]
        return range(*bounds) if len(bounds) == len(node.args) <= 3 and bounds[2:] != [0] else None

    def _number(self, node: ast.AST) -> int | None:
        match node:
            case ast.BinOp(left=left, op=how, right=right) if type(how) in _ARITHMETIC:
                first, second = self._number(left), self._number(right)
                is_defined = first is not None and second is not None and (second or not isinstance(how, ast.FloorDiv))
                return int(_ARITHMETIC[type(how)](first, second)) if is_defined else None
            case ast.Call(func=ast.Name(id="len"), args=[sized]):
                return self._length(sized)
            case ast.Call(func=ast.Name(id="int"), args=[number]):
                return self._number(number)
        value = self._frame.look_up(node)
        return int(value) if type(value) is int or (type(value) is float and value.is_integer()) else None
