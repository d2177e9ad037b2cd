"""Edits that put data on another device."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from miscast.model.evidence import Evidence
from miscast.model.findings import Fix, Grade
from miscast.model.methods import CONVERSIONS
from miscast.model.operands import Operand, Role
from miscast.model.origins import How
from miscast.rules.edits import callers, cpu_readers, variables
from miscast.rules.edits.variables import BARE_CUDA, move_suffix
from miscast.rules.shared import routes, spelling
from miscast.rules.shared.origins import Origin
from miscast.source import definitions, rewrites
from miscast.source.definitions import Binding
from miscast.source.files import Code, code_at
from miscast.source.flow import Hop
from miscast.source.rewrites import Edits
from miscast.source.syntax import (
    arguments,
    called_import,
    callee_name,
    is_plain_reference,
    keyword,
    receiver,
    statements_after,
)

_KEEP_THE_VALUES = CONVERSIONS | {"detach"}
_TAKES_DEVICE = frozenset({
    "tensor", "as_tensor", "asarray", "zeros", "ones", "empty", "full", "eye", "arange", "linspace", "logspace",
    "rand", "randn", "randint", "randperm", "hann_window", "hamming_window", "blackman_window", "bartlett_window",
    "kaiser_window", "tril_indices", "triu_indices", "fftfreq", "rfftfreq", "zeros_like", "ones_like", "empty_like",
    "full_like", "rand_like", "randn_like", "sparse_coo_tensor",
})  # fmt: skip


@dataclass(frozen=True)
class Move:
    """The ways to put one operand on `device`."""

    evidence: Evidence
    operand: Operand
    origin: Origin | None
    device: str
    anchor: Operand | None = None

    def fixes(self) -> list[Fix]:
        return [fix for fix in self._candidates() if fix.grade is not Grade.UNSAFE]

    def _candidates(self) -> list[Fix]:
        if self.device == "cpu":
            return list(self.at_use())
        found = [*assign_result(code_at(self.operand.discarded)), *self._whole_batch()]
        if self.origin is not None and self.origin.step.how is How.MOVED:
            return [*found, *self._correct_bare_move(self.origin), *self.at_use(), *self._on_the_way()]
        route = self.origin.route if self.origin else ()
        whole = [*self._when_loaded(), *self._at_origin()]
        whole = [fix.at_most(self._grade_along(route)) for fix in whole]
        if routes.takes_a_part(route):
            return [*found, *self._on_the_way(), *self.at_use(), *(fix.at_most(Grade.IF_SAME) for fix in whole)]
        return [*found, *whole, *self._on_the_way(), *self.at_use()]

    def advice(self, name: str) -> str:
        if self.device == "cpu":
            return f"move {name} with `.cpu()`"
        return f"make {name} on that device, or move it with `.to(device)`"

    def at_use(self) -> Iterator[Fix]:
        use = routes.use_of(self.operand)
        if use is not None and not routes.is_written(self.operand, use):
            like = variables.like_the_anchor(self.evidence, self.anchor)
            expressions = [*self._expressions(use)[:1], *([f"{like}.device"] if like else [])]
            for expression in ['"cpu"'] if self.device == "cpu" else expressions:
                edits = callers.guarded(self.evidence, use, _suffix(expression, use))
                yield Fix(f"move it to {self._there} for this use", edits, Grade.EXACT)

    def _at_origin(self) -> Iterator[Fix]:
        origin = self.origin
        code = origin.code if origin else None
        if (
            origin is None
            or code is None
            or not origin.is_written_out
            or origin.step.how not in (How.MADE, How.CONVERTED, How.LIKE)
        ):
            return
        if getattr(code.function and code.function.node, "name", "") in ("__getitem__", "__iter__"):
            return  # a loader's workers must not touch the GPU
        for expression in self._expressions(code)[:2]:
            is_leaf = keyword(code, "requires_grad") is not None
            is_tied = keyword(code, "generator") is not None  # it draws only on the generator's device
            if callee_name(code.node) in _TAKES_DEVICE and (is_leaf or not (expression == BARE_CUDA or is_tied)):
                yield Fix(f"make it on {self._there}", rewrites.set_keyword(code, "device", expression), Grade.KEEPS)
            elif not is_leaf:
                yield Fix(
                    f"move it to {self._there} where it is made",
                    rewrites.append(_end_of_chain(code), _suffix(expression, code)),
                    Grade.KEEPS,
                )

    def _when_loaded(self) -> Iterator[Fix]:
        code = self.origin.code if self.origin and self.origin.step.how is How.LOADED else None
        if code is not None and called_import(code) == "torch.load" and len(arguments(code)) == 1:
            for expression in self._expressions(code)[:1]:
                yield Fix(
                    f"load it onto {self._there}", rewrites.set_keyword(code, "map_location", expression), Grade.KEEPS
                )

    def _on_the_way(self) -> Iterator[Fix]:
        route = self.origin.route if self.origin else ()
        if routes.takes_a_part(route):
            route = route[next((at for at, hop in enumerate(route) if routes.is_looped_over(hop)), 0) :]
            route = route[next((at for at, hop in enumerate(route) if not hop.path or _unpacks(hop)), len(route)) :]
        settled = routes.settled_places(route)
        for at, hop in enumerate(route):
            if hop.binding is not None and _unpacks(hop):
                grade = self._grade_beside(hop.binding.target)
                yield from (fix.at_most(grade) for fix in self._after_unpacking(hop.binding))
            elif hop.code in settled:
                for expression in self._expressions(hop.code)[:1]:
                    edits = rewrites.append(hop.code, _suffix(expression, hop.code))
                    yield Fix(f"move it to {self._there}", edits, self._grade_along(route[at:]))

    def _after_unpacking(self, binding: Binding) -> Iterator[Fix]:
        """One line that moves the value, and with it those of its neighbours that nothing else moves."""
        target, following = binding.target, _next_statement(binding)
        if following is None:
            return
        group = target.parent if isinstance(target.parent_node, (ast.Tuple, ast.List)) else target
        stranded = {
            each.name
            for each in variables.visible(self.evidence, following)
            if each.kind == "tensor" and each.device == self.operand.device
        }
        names = [each.text for each in (group or target).walk() if isinstance(each.node, ast.Name)]
        wanted = [
            name
            for name in names
            if name == target.text or (name in stranded and _is_only_computed_with(name, following))
        ]
        on_cpu = {
            each.text
            for each in (group or target).walk()
            if isinstance(each.node, ast.Name) and cpu_readers.would_see(self.evidence, each)
        }
        wanted = [name for name in wanted if name == target.text or name not in on_cpu]
        for expression in self._expressions(following)[:1]:
            for chosen in (wanted, [target.text]) if wanted else ([target.text],):
                line = f"{', '.join(chosen)} = {', '.join(name + _suffix(expression, following) for name in chosen)}"
                yield Fix(f"move the batch to {self._there}", _insert_after_binding(binding, line), Grade.KEEPS)

    def _whole_batch(self) -> Iterator[Fix]:
        """One move for a dict of tensors, unless the program already moves its entries one by one."""
        route = self.origin.route if self.origin else ()
        use = code_at(self.operand.span)
        variables_on_route = [
            hop.code
            for hop in route
            if isinstance(hop.code.node, ast.Name) and hop.path[:1] and isinstance(hop.path[0], str)
        ]
        for code in variables_on_route or ([use] if use is not None and self.operand.path else []):
            kind = next((each.kind for each in variables.visible(self.evidence, code) if each.name == code.text), "")
            bound = definitions.binding_of(code.text, code)
            if not kind.endswith("batch") or not isinstance(bound, Binding) or _moves_entries(code):
                continue
            following = _next_statement(bound)
            for expression in self._expressions(following)[:1] if following else ():
                suffix = move_suffix(expression)
                moved = f'value{suffix} if hasattr(value, "to") else value'  # a later batch may hold more than tensors
                whole = f"{{key: {moved} for key, value in {code.text}.items()}}"
                line = f"{code.text} = " + (f"{code.text}.to({expression})" if kind == "movable batch" else whole)
                grade = self._grade_beside(bound.target)
                yield Fix(f"move the whole batch to {self._there}", _insert_after_binding(bound, line), grade)
                return

    def _correct_bare_move(self, origin: Origin) -> Iterator[Fix]:
        """`.cuda()` means the current GPU, which need not be the model's. A named GPU may be named for a reason."""
        code = origin.code
        if code is None or not origin.is_written_out:
            return
        given = arguments(code)
        declared = spelling.declaration_in(code) if callee_name(code.node) == "type" else None
        if declared is not None and declared.dtype and (suffix := spelling.torch_cast(code.file, declared.dtype)):
            yield Fix("cast it without moving it", rewrites.replace_method(code, suffix), Grade.KEEPS)
        is_bare = callee_name(code.node) == "cuda" and not given
        if is_bare or (callee_name(code.node) == "to" and [each.text.strip("'\"") for each in given] == ["cuda"]):
            for expression in self._expressions(code)[:1]:
                yield Fix(
                    f"move it to {self._there}", rewrites.replace_method(code, move_suffix(expression)), Grade.KEEPS
                )

    def _grade_along(self, route: Sequence[Hop]) -> Grade:
        """A move keeps every value, but not the memory that a view shares, and it may take more than the use needs."""
        is_a_view = bool(route) and isinstance(route[0].code.node, ast.Subscript) and routes.has_other_readers(route)
        is_doubtful = is_a_view or routes.shares_an_array(route) or routes.may_take_a_part(route)
        beside = self._grade_beside(route[0].code) if route else Grade.KEEPS
        return min(beside, Grade.IF_SAME if is_doubtful else Grade.KEEPS)

    def _grade_beside(self, moved: Code) -> Grade:
        """Where the use itself cannot be edited, the run has to show that the other readers still work."""
        if self.operand.device != "cpu" or not cpu_readers.would_see(self.evidence, moved):
            return Grade.KEEPS
        return Grade.UNSAFE if any(self.at_use()) else Grade.IF_SAME

    def _expressions(self, place: Code) -> list[str]:
        return variables.device_expressions(self.evidence, place, self.device, self.anchor)

    @property
    def _there(self) -> str:
        if self.device == "cpu":
            return "the CPU"
        return "the model's device" if self.anchor and self.anchor.role is Role.WEIGHT else "the same device"


def _suffix(expression: str, place: Code) -> str:
    """The move, which does not block if the moves beside it do not."""
    statement, suffix = place.statement, move_suffix(expression)
    block = [statement.at(each) for each in ast.iter_child_nodes(statement.parent_node or statement.node)]
    at = block.index(statement) if statement in block else 0
    beside = (each for each in block[max(at - 2, 0) : at + 3] if not hasattr(each.node, "body"))
    options = (keyword(code, "non_blocking") for each in beside for code in each.walk())
    if expression == '"cpu"' or not any(option is not None and option.text == "True" for option in options):
        return suffix  # a copy to the CPU that does not block is read before it has arrived
    return f"{suffix[:-1]}{'' if suffix.endswith('()') else ', '}non_blocking=True)"


def assign_result(call: Code | None) -> Iterator[Fix]:
    """`x.to(device)` as a statement becomes `x = x.to(device)`."""
    if call is None or not isinstance(call.parent_node, ast.Expr):
        return
    target = converted_variable(call)
    if target is None:
        return
    bound = definitions.binding_of(target.text, target)
    loop = bound.target.statement if isinstance(bound, Binding) else None
    if isinstance(target.node, ast.Name) and not is_read_later(
        target, within=loop if loop and isinstance(loop.node, ast.For) else None
    ):
        return  # rebinding the name would change nothing that the program reads
    yield Fix("assign the result", rewrites.prepend(call, f"{target.text} = "), Grade.KEEPS)


def converted_variable(call: Code) -> Code | None:
    """`x` in `x.float().to(device)`."""
    target = receiver(call)
    while target is not None and isinstance(target.node, ast.Call):
        target = receiver(target) if callee_name(target.node) in _KEEP_THE_VALUES else None
    return target if target is not None and is_plain_reference(target.node) else None


def is_read_later(variable: Code, within: Code | None = None) -> bool:
    scope = within or variable.scope
    end = variable.statement.span.end_line
    reads = (each for each in scope.walk() if isinstance(each.node, ast.Name) and isinstance(each.node.ctx, ast.Load))
    return any(each.text == variable.text and each.span.line > end for each in reads)


def _unpacks(hop: Hop) -> bool:
    """Whether the hop is the last collection on the way, taken apart by a loop or by an assignment to a tuple."""
    return (
        hop.binding is not None
        and bool(hop.binding.path)
        and len(hop.path) == len(hop.binding.path)
        and not isinstance(hop.code.node, ast.Tuple)
    )


def _next_statement(binding: Binding) -> Code | None:
    statement = binding.target.statement
    node = statement.node
    if isinstance(node, ast.For):
        return statement.at(node.body[0]) if statement.at(node.target).contains(binding.target) else None
    if not isinstance(node, ast.Assign) or binding.target.enclosing(ast.comprehension):
        return None
    return next(iter(statements_after(statement)), None)


def _insert_after_binding(binding: Binding, line: str) -> Edits:
    statement = binding.target.statement
    if isinstance(statement.node, ast.For):
        return rewrites.insert_first(statement, line)
    return rewrites.insert_after(statement, line)


def _is_only_computed_with(name: str, start: Code) -> bool:
    """Whether the block reads the variable, and neither moves it nor takes it to NumPy."""
    block = start.parent or start
    reads = [
        each
        for each in block.walk()
        if isinstance(each.node, ast.Name) and each.text == name and each.span >= start.span
    ]
    methods = {getattr(each.parent_node, "attr", None) for each in reads}
    return bool(reads) and not methods & {"to", "cuda", "numpy", "cpu", "tolist"} and "length" not in name


def _moves_entries(batch: Code) -> bool:
    scope = batch.scope
    moved = (receiver(code) for code in scope.walk() if callee_name(code.node) in ("to", "cuda"))
    return any(each is not None and each.text.startswith(batch.text + "[") for each in moved)


def _end_of_chain(code: Code) -> Code:
    """`.to(device)` reads best after `.float().unsqueeze(0)`, and moves the smaller tensor."""
    while isinstance(code.parent_node, ast.Attribute) and (call := code.parent and code.parent.parent):
        if (
            callee_name(call.node) not in (*_KEEP_THE_VALUES, "permute", "unsqueeze", "squeeze", "view", "reshape")
            or receiver(call) != code
        ):
            break
        code = call
    return code
