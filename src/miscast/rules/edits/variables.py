"""Expressions for a device or a dtype that are in scope at a place in the user's code, the most natural first."""

import ast
import re
from collections.abc import Iterator

from miscast.model.evidence import Evidence
from miscast.model.operands import Operand
from miscast.model.origins import How
from miscast.model.scopes import Variable
from miscast.source import definitions
from miscast.source.certainty import is_always_bound, may_be_none
from miscast.source.downstream import REARRANGING
from miscast.source.files import Code, code_at, source_file
from miscast.source.syntax import arguments, callee_name, dotted_name, is_plain_reference, receiver, root_name

BARE_CUDA = '"cuda"'
"""Stands for `.cuda()` in a script that already calls it unconditionally."""
_OPTION = re.compile(r"--(no.|use.|disable.)?(device|cuda|gpu|cpu)")


def visible(evidence: Evidence, place: Code) -> list[Variable]:
    """The variables that have a value when `place` runs: locals, then attributes of `self`, then globals."""
    owner = place.enclosing(ast.ClassDef)
    names = [place.scope_name, *([_qualified_name(owner)] if owner and place.function else []), ""]
    scopes = {scope.name: scope for scope in evidence.scopes if scope.file == place.file.path}
    found = {}
    for name in dict.fromkeys(names):
        for variable in scopes[name].variables if name in scopes else ():
            is_new = variable.name not in found
            if (
                is_new
                and _is_set(variable, place, is_global=not name)
                and is_always_bound(root_of(variable.name), place)
            ):
                found[variable.name] = variable
    return list(found.values())


def device_expressions(evidence: Evidence, place: Code, device: str, anchor: Operand | None) -> list[str]:
    here = [variable for variable in visible(evidence, place) if variable.device == device]
    named = sorted((each.name for each in here if each.kind == "device"), key=lambda name: "device" not in name.lower())
    borrowed = [f"{name}.device" for name in _tensor_names(here, place, anchor)]
    models = [each.name for each in here if each.kind == "model" and _is_local(root_of(each.name), place)]
    borrowed += [f"next({name}.parameters()).device" for name in models[:1]]
    idiom = list(_as_the_anchor_was_moved(evidence, place, anchor, device))
    function = place.function
    if function is None:
        return [*named[:1], *borrowed[:1], *idiom] if _can_choose(evidence) else [*named[:1], *idiom, *borrowed[:1]]
    mentioned = {dotted_name(code.node) for code in function.walk()}
    listed = definitions.parameter_names(function)
    at_hand = [name for name in named if name in mentioned or name in listed]
    is_running = any(scope.file == place.file.path and scope.name == place.scope_name for scope in evidence.scopes)
    guessed = [] if is_running else [f"{name}.device" for name in listed if f"{name}.device" in mentioned]
    at_hand += ["device"] if "device" in listed and not is_running else []
    sized = (
        []
        if is_running
        else [name for name in listed if {f"{name}.{use}" for use in ("shape", "size", "cpu")} & mentioned]
    )
    guessed += [f"{name}.device" for name in sized if name != "self"]
    guessed = [each for each in guessed if not (_is_none_at(root_of(each), place) or may_be_none(root_of(each), place))]
    ordered = [*named[:1], *borrowed[:1]] if _is_driver(function) else [*borrowed[:1], *named[:1]]
    # A layer should not depend on a script's global, even though the global is the surer of the two.
    ordered = (
        [*borrowed[:1], *guessed[:1], *ordered]
        if place.enclosing(ast.ClassDef) and not _is_driver(function)
        else ordered
    )
    return list(dict.fromkeys([*at_hand[:1], *ordered, *guessed[:1], *idiom]))


def dtype_expression(evidence: Evidence, place: Code, dtype: str, anchor: Operand | None) -> str | None:
    here = [variable for variable in visible(evidence, place) if variable.dtype == dtype]
    named = [each.name for each in here if each.kind == "dtype"]
    borrowed = [f"{name}.dtype" for name in _tensor_names(here, place, anchor)] if place.function else []
    return next(iter([*borrowed, *named] if place.enclosing(ast.ClassDef) else [*named, *borrowed]), None)


def like_the_anchor(evidence: Evidence, anchor: Operand | None) -> str | None:
    """A tensor that has the other operand's dtype and device, in this run and in any other."""
    if anchor is None:
        return None
    met, call = code_at(anchor.span), code_at(evidence.location)
    if met is not None and anchor.is_span_exact:
        while callee_name(met.node) in REARRANGING - {"to"} and (rearranged := receiver(met)):
            met = rearranged
        return met.text if is_plain_reference(met.node) else None
    layer = call.at(call.node.func) if call is not None and isinstance(call.node, ast.Call) else None
    is_a_weight = (
        anchor.holder is not None and anchor.holder.kind == "parameter" and anchor.holder.model_dtype == anchor.dtype
    )
    return (
        f"next({layer.text}.parameters())"
        if is_a_weight and layer and layer == met and is_plain_reference(layer.node)
        else None
    )


def move_suffix(expression: str) -> str:
    return {BARE_CUDA: ".cuda()", '"cpu"': ".cpu()"}.get(expression, f".to({expression})")


def root_of(expression: str) -> str:
    return expression.partition(".")[0].partition("[")[0]


def _tensor_names(variables: list[Variable], place: Code, anchor: Operand | None) -> list[str]:
    """The tensor that the culprit met is the clearest to name, then the function's own arguments."""
    code = code_at(anchor.span) if anchor and anchor.is_span_exact else None
    met = code and (dotted_name(code.node) or root_name(code.node))
    own = {dotted_name(each.node) for each in place.walk()}
    listed = definitions.parameter_names(place.function) if place.function else []
    names = [
        each.name
        for each in variables
        if each.kind == "tensor" and _is_local(root_of(each.name), place) and each.name != "_"
    ]
    is_at_the_fault = code is not None and code.statement == place.statement
    names = [name for name in names if (name == met and is_at_the_fault) or not may_be_none(root_of(name), place)]
    return sorted(names, key=lambda name: (name != met, name not in own, name not in listed, "." in name))


def _is_local(name: str, place: Code) -> bool:
    function = place.function
    return (
        function is None
        or name in definitions.parameter_names(function)
        or bool(definitions.bindings_in(function, name))
    )


def _is_none_at(name: str, place: Code) -> bool:
    for outer in place.ancestors():
        if isinstance(node := outer.node, ast.If):
            sides = {f"{name} is None": node.body, f"{name} is not None": node.orelse}
            if any(outer.at(statement).contains(place) for statement in sides.get(ast.unparse(node.test), ())):
                return True
    return False


def _is_driver(function: Code) -> bool:
    """A function that moves things itself, such as a training loop, as opposed to a layer's arithmetic."""
    return any(callee_name(code.node) in ("backward", "no_grad", "eval") for code in function.walk())


def _is_set(variable: Variable, place: Code, is_global: bool) -> bool:
    root, function = root_of(variable.name), place.function
    if function is not None and getattr(function.node, "name", "") == "__init__" and root == "self":
        # A module is moved after it is built, so its tensors do not know their device yet.
        attribute = "self." + root_of(variable.name.removeprefix("self."))
        return variable.kind in ("device", "dtype") and definitions.binding_of(attribute, place) is not None
    bound = definitions.binding_of(root, place)
    if function is not None and is_global:
        is_parameter = isinstance(bound, Code)
        return not is_parameter and not definitions.bindings_in(function, root)
    if bound is None:
        return is_global and not definitions.bindings_in(place.at(place.file.tree), root)  # imported
    is_assigned_here = root != variable.name and definitions.bindings_in(
        function or place.at(place.file.tree), variable.name
    )
    return not is_assigned_here or root == "self" or definitions.binding_of(variable.name, place) is not None


def _as_the_anchor_was_moved(evidence: Evidence, place: Code, anchor: Operand | None, device: str) -> Iterator[str]:
    """The script's own way to reach the device, when it has no variable for it."""
    moved = next((step for step in anchor.history if step.how is How.MOVED and step.stack), None) if anchor else None
    call = code_at(moved.stack[0]) if moved and moved.device == device else None
    if call is None or callee_name(call.node) not in ("cuda", "to"):
        return
    given = arguments(call)
    if given and not isinstance(given[0].node, ast.Constant):
        return
    written = given[0].text if given else BARE_CUDA
    branch = call.enclosing(ast.If, ast.IfExp)
    if branch is None or "__name__" in branch.text.partition("\n")[0]:
        yield from [] if _can_choose(evidence) else [written]
    elif isinstance(branch.node, (ast.If, ast.IfExp)) and branch.file is place.file:
        test, root = branch.at(branch.node.test), root_name(branch.node.test) or ""
        is_known = (
            is_plain_reference(test.node) and definitions.binding_of(root, place) and is_always_bound(root, place)
        )
        otherwise = branch.node.orelse if isinstance(branch.node, ast.If) else [branch.node.orelse]
        is_if_true = not any(branch.at(each).contains(call) for each in otherwise)
        if is_if_true and (is_known or callee_name(test.node) == "is_available"):
            yield f'{written} if {test.text} else "cpu"'


def _can_choose(evidence: Evidence) -> bool:
    """Whether the program asks if there is a GPU, other than to insist on one, or takes its device as an option."""
    for path in {scope.file for scope in evidence.scopes}:
        for code in source_file(path).walk():
            is_question = callee_name(code.node) == "is_available" and not isinstance(code.statement.node, ast.Assert)
            if is_question or (isinstance(code.node, ast.Constant) and _OPTION.fullmatch(str(code.node.value))):
                return True
    return False


def _qualified_name(owner: Code) -> str:
    assert isinstance(owner.node, ast.ClassDef)
    outer = owner.scope_name
    separator = ".<locals>." if owner.function else "."
    return outer + separator + owner.node.name if outer else owner.node.name
