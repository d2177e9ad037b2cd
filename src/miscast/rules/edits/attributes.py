"""What the rest of a program does with a module's plain attribute, whether or not the run got there."""

import ast
import re
from collections.abc import Iterator
from functools import cached_property

from miscast.model import dtypes
from miscast.model.evidence import Evidence
from miscast.model.methods import CONVERSIONS
from miscast.rules.edits import callers
from miscast.rules.shared import spelling
from miscast.source import definitions
from miscast.source.definitions import Binding
from miscast.source.files import Code
from miscast.source.index import are_kin
from miscast.source.syntax import argument, arguments, called_import, callee_name, dotted_name, receiver

_LACKING = {
    "ModuleList": {"index", "count", "remove", "clear", "copy", "reverse", "sort"},
    "ParameterList": {"index", "count", "remove", "clear", "copy", "reverse", "sort", "insert", "pop"},
    "ModuleDict": {"get", "setdefault", "copy", "popitem"},
    "ParameterDict": set(),
}
_POP_TAKES = {"ModuleList": 1, "ModuleDict": 1, "ParameterDict": 1}
_REFILLING = ("append", "extend", "insert", "update", "setdefault", "pop", "popitem", "remove", "clear")
_UPDATING = re.compile(r"(_foreach_)?(copy|lerp|mul|add|sub|addcmul|set)_|load_state_dict")
_SETTING_UP = re.compile(r"init|reset")
_GIVING_TENSORS = CONVERSIONS | {"detach", "clone", "contiguous", "view", "unsqueeze", "new_zeros", "new_ones"}
_MAX_DEPTH = 6


class Attribute:
    def __init__(self, evidence: Evidence, name: str, binding: Binding) -> None:
        self._evidence, self._name, self._binding = evidence, name, binding

    def outgrows(self, container: str) -> bool:
        """Whether the program treats the list or dict in a way that the container from `torch.nn` does not allow."""
        is_replaced = any(callee_name(value.node) != container for value in self._other_values())
        return is_replaced or any(_needs_a_builtin(use, container) for use in self._uses)

    def last_filled(self) -> Code | None:
        """The statement of the constructor after which the collection never changes."""
        function = self._binding.target.function
        changes = [self._binding.target, *filter(_changes_the_collection, self._uses)]
        if function is None or any(change.function != function for change in changes):
            return None
        last = max(changes, key=lambda change: change.span)
        block = self._binding.target.statement.parent
        return next((code for code in last.ancestors() if code.parent == block), None)

    def is_updated_by_hand(self) -> bool:
        """Whether the program writes the weights itself, as it does to a moving average of other layers."""
        written = (target for code in self._program if (target := _written_by(code)) and not _is_set_up(code))
        return any(self._leads_to(target, set()) for target in written)

    def is_listed_by_hand(self) -> bool:
        """Whether the program gathers the weights itself, for an optimizer or a penalty. They could count twice."""
        if any(callee_name(code.node) == "children" and not code.enclosing(ast.For) for code in self._program):
            return True  # a model is taken apart by position
        listings = (code for code in self._program if callee_name(code.node) in ("parameters", "named_parameters"))
        gathered = (
            each for each in listings if not _is_set_up(each) and callee_name(each.parent_node or each.node) != "zip"
        )
        return any(self._leads_to(each, set()) for each in gathered)

    def may_hold_no_tensor(self) -> bool:
        return not all(map(self._is_a_tensor, self._other_values()))

    def may_hold_no_parameter(self) -> bool:
        return any(callee_name(value.node) != "Parameter" for value in self._other_values())

    def may_be_cast_down(self) -> bool:
        """Whether a model is cast to a lower precision somewhere. That rounds its buffers, and no plain attribute."""
        return any(_lowers_precision(code) and self._is_a_model(receiver(code)) for code in self._program)

    @cached_property
    def _program(self) -> list[Code]:
        return list(callers.index_around(self._evidence, self._binding.target).walk())

    @cached_property
    def _uses(self) -> list[Code]:
        owner = self._binding.target.enclosing(ast.ClassDef)
        named = (
            code for code in self._program if isinstance(code.node, ast.Attribute) and code.node.attr == self._name
        )
        return [
            code
            for code in named
            if dotted_name(code.node) != f"self.{self._name}" or are_kin(owner, code.enclosing(ast.ClassDef))
        ]

    def _other_values(self) -> Iterator[Code]:
        """What else is assigned to the attribute. A module accepts None for anything."""
        for use in self._uses:
            statement = use.statement.node
            is_assigned = isinstance(getattr(use.node, "ctx", None), ast.Store) and use != self._binding.target
            if not is_assigned or not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
                continue
            is_earlier = use.function == self._binding.target.function and use.span < self._binding.target.span
            value = use.at(statement.value)
            if not (is_earlier or value.text == "None" or definitions.are_alternatives(use, self._binding.target)):
                yield value

    def _is_a_tensor(self, code: Code, depth: int = 0) -> bool:
        node = code.node
        is_converted = receiver(code) is not None and callee_name(node) in _GIVING_TENSORS
        if code in self._uses or called_import(code).startswith("torch.") or is_converted:
            return True
        if isinstance(node, ast.BinOp):
            return any(self._is_a_tensor(code.at(side), depth) for side in (node.left, node.right))
        if isinstance(node, ast.Subscript):
            return self._is_a_tensor(code.at(node.value), depth)
        bound = definitions.binding_of(node.id, code) if isinstance(node, ast.Name) else None
        return isinstance(bound, Binding) and depth < _MAX_DEPTH and self._is_a_tensor(bound.value, depth + 1)

    def _leads_to(self, code: Code, seen: set[Code]) -> bool:
        """Whether the expression is a part of what the attribute holds."""
        if code in self._uses:
            return True
        seen.add(code)
        return any(self._leads_to(whole, seen) for whole in _wholes_of(code, self._program) if whole not in seen)

    def _is_a_model(self, code: Code | None, depth: int = 0) -> bool:
        if code is None or depth > _MAX_DEPTH:
            return False
        if (called := callee_name(code.node)) is not None:
            is_built = called == "from_pretrained" or (called[0].isupper() and not called.endswith("Tensor"))
            is_passed_on = called in CONVERSIONS or called in ("eval", "train")
            return is_built or (is_passed_on and self._is_a_model(receiver(code), depth + 1))
        models = {each.name for scope in self._evidence.scopes for each in scope.variables if each.kind == "model"}
        if code.text in {"self", *models}:
            return True
        return any(self._is_a_model(value, depth + 1) for value in _values_of(code, self._program))


def _needs_a_builtin(use: Code, container: str) -> bool:
    parent = use.parent_node
    if isinstance(parent, ast.Attribute):
        given = getattr(use.file.parents.get(parent), "args", ())
        return parent.attr in _LACKING[container] or (parent.attr == "pop" and len(given) != _POP_TAKES[container])
    if isinstance(parent, ast.BinOp):
        return not (container == "ModuleList" and isinstance(parent.op, ast.Add) and parent.left is use.node)
    if isinstance(parent, ast.Compare):
        return isinstance(parent.ops[0], ast.Eq | ast.NotEq)
    return parent is not None and callee_name(parent) == "isinstance"


def _changes_the_collection(use: Code) -> bool:
    item = use.parent_node if isinstance(use.parent_node, ast.Subscript) else use.node
    is_stored = not isinstance(getattr(item, "ctx", None), ast.Load)
    return is_stored or getattr(use.parent_node, "attr", None) in _REFILLING


def _written_by(code: Code) -> Code | None:
    node = code.node
    if _UPDATING.fullmatch(callee_name(node) or ""):
        return receiver(code) or next(iter(arguments(code)), None)
    if isinstance(node, ast.AugAssign) and not isinstance(node.value, ast.List):
        return code.at(node.target)
    is_stored = isinstance(node, ast.Attribute) and node.attr == "data" and isinstance(node.ctx, ast.Store)
    return code if is_stored else None


def _is_set_up(code: Code) -> bool:
    return bool(_SETTING_UP.search(getattr(code.function and code.function.node, "name", "")))


def _wholes_of(code: Code, program: list[Code]) -> list[Code]:
    """What the expression is taken from. The output of a layer is no part of the layer."""
    node = code.node
    if isinstance(node, ast.Attribute | ast.Subscript):
        return [code.at(node.value)]
    name = callee_name(node) or ""
    if name in ("list", "iter", "reversed", "enumerate"):
        return arguments(code)[:1]
    if name.endswith(("parameters", "modules", "children")) or name in ("state_dict", "values", "items", "detach"):
        return [held] if (held := receiver(code)) else []
    return _values_of(code, program)


def _values_of(code: Code, program: list[Code]) -> list[Code]:
    """What a variable was given: by an assignment, by a loop, or by the callers of its function."""
    name = dotted_name(code.node)
    bound = definitions.binding_of(name, code) if name else None
    if isinstance(bound, Binding):
        given = arguments(bound.value) if callee_name(bound.value.node) == "zip" else []
        position = next((key for key in bound.path if isinstance(key, int)), None)
        return given[position : position + 1] if given and position is not None else [bound.value]
    if name is None or bound is None or (function := bound.function) is None:
        return []
    taken = [each for each in definitions.parameter_names(function) if each != "self"]
    calls = (call for call in program if callee_name(call.node) == getattr(function.node, "name", ""))
    return [value for call in calls if name in taken and (value := argument(call, name, taken.index(name)))]


def _lowers_precision(code: Code) -> bool:
    declared = spelling.declaration_in(code) if callee_name(code.node) in CONVERSIONS else None
    if declared is not None:
        return declared.dtype is None or declared.dtype in dtypes.HALF
    return callee_name(code.node) == "to" and len(arguments(code)) > 1
