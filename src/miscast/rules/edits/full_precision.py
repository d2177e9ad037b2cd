"""Edits for code that switches autocast off, and is still handed half precision from outside."""

import ast
from collections.abc import Iterator

from miscast.model import dtypes
from miscast.model.findings import Fix, Grade
from miscast.model.operands import Operand
from miscast.rules.shared import routes
from miscast.source import definitions, rewrites
from miscast.source.files import Code, FunctionNode
from miscast.source.flow import Tracer
from miscast.source.syntax import callee_name, keyword


def on_entry(operand: Operand, dtype: str) -> Iterator[Fix]:
    """Switching autocast off does not widen the arguments. One cast at the top does, for every use."""
    use = routes.use_of(operand)
    function = use.function if use else None
    if use is None or function is None or dtype != "float32" or operand.dtype not in dtypes.HALF:
        return
    first = _start_of_region(use, function)
    taken = set(definitions.parameter_names(function)) - {"self"}
    names = (hop.code for hop in Tracer().back_from(use) if hop.is_value and hop.code.function == function)
    given = {code.text for code in names if code.text in taken}
    if first is not None and len(given) == 1:
        name = given.pop()
        summary = f"cast `{name}` to float32 where autocast is switched off"
        yield Fix(summary, rewrites.insert_before(first, f"{name} = {name}.float()"), Grade.KEEPS)


def _start_of_region(use: Code, function: Code) -> Code | None:
    """The first statement without autocast, if the rest of the function is without it too."""
    node = function.node
    if not isinstance(node, FunctionNode):
        return None
    if any(_switches_off(function.at(each)) for each in node.decorator_list):
        return function.at(node.body[ast.get_docstring(node) is not None])
    last = node.body[-1]
    if not isinstance(last, ast.With) or not function.at(last).contains(use):
        return None
    is_off = any(_switches_off(function.at(item.context_expr)) for item in last.items)
    return function.at(last.body[0]) if is_off else None


def _switches_off(call: Code) -> bool:
    enabled = keyword(call, "enabled")
    return callee_name(call.node) == "autocast" and enabled is not None and enabled.text == "False"
