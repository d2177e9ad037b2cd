"""Finds code that needs a value to stay on the CPU, whether or not the run got there."""

import ast
from collections.abc import Sequence

from miscast.model.evidence import Evidence
from miscast.rules.edits import callers, readers
from miscast.source import definitions
from miscast.source.files import Code
from miscast.source.flow import Hop
from miscast.source.syntax import argument, called_import, callee_name, keyword

_CPU_LIBRARIES = ("numpy", "matplotlib", "sklearn", "scipy", "pandas", "seaborn", "cv2", "PIL")
_PLOTS = ("plot", "scatter", "imshow", "hist")
_ANY_DEVICE = ("cpu", "to", "cuda", "item", "tolist", "shape", "size", "ndim", "dim", "numel", "dtype", "device")
_HOLDING_DATA = ("Dataset", "DataLoader", "Sampler")
_MAX_DEPTH = 3


def are_beside(evidence: Evidence, route: Sequence[Hop]) -> bool:
    """Whether a move at the start of the route would also reach such code."""
    on_the_way = {hop.code for hop in route}
    if any(is_read_on_cpu(hop.binding.target, on_the_way) for hop in route if hop.binding):
        return True
    helpers = {hop.code.function for hop in route if hop.call and hop.call.code in on_the_way}
    return any(_serves_the_cpu(evidence, helper, on_the_way) for helper in helpers if helper)


def is_read_on_cpu(target: Code, on_the_way: set[Code], depth: int = 0) -> bool:
    return any(_needs_the_cpu(read, on_the_way, depth) for read in readers.reads_of(target) if read not in on_the_way)


def _needs_the_cpu(value: Code, on_the_way: set[Code], depth: int) -> bool:
    """Follows the value outwards, until something takes it off its device."""
    if _makes_samples(value) and getattr(value.parent_node, "attr", None) not in _ANY_DEVICE:
        return True
    for outer in value.ancestors():
        node = outer.node
        if isinstance(node, ast.Assign):
            names = (each for target in node.targets for each in getattr(target, "elts", [target]))
            return depth < _MAX_DEPTH and any(is_read_on_cpu(outer.at(each), on_the_way, depth + 1) for each in names)
        if isinstance(node, ast.stmt) or outer in on_the_way or getattr(node, "attr", None) in _ANY_DEVICE:
            return False
        if isinstance(node, ast.Attribute) and node.attr in ("numpy", "pin_memory"):
            return True
        if isinstance(node, ast.Call):
            library = called_import(outer).partition(".")[0]
            is_argument = not outer.at(node.func).contains(value)
            if library in _CPU_LIBRARIES or (is_argument and not library and _is_plot(node)):
                return True
            if is_argument and _stays_on_cpu(value, outer):
                return True
            if is_argument and library != "torch":
                given = readers.parameters_given(value, outer) if depth < _MAX_DEPTH else []
                return any(is_read_on_cpu(parameter, on_the_way, depth + 1) for parameter in given)
        if isinstance(node, ast.BinOp | ast.Compare | ast.Call):
            others = (outer.at(each) for each in ast.iter_child_nodes(node))
            if any(_is_brought_to_cpu(each.node) for each in others if not each.contains(value)):
                return True
    return False


def _makes_samples(code: Code) -> bool:
    name = getattr(code.function and code.function.node, "name", "")
    collators = (keyword(call, "collate_fn") for call in code.file.walk() if callee_name(call.node) == "DataLoader")
    return name in ("__getitem__", "__iter__") or any(each and each.text == name for each in collators)


def _stays_on_cpu(value: Code, call: Code) -> bool:
    name = callee_name(call.node) or ""
    lengths = argument(call, "lengths", 1) if name == "pack_padded_sequence" else None
    return name.endswith(_HOLDING_DATA) or (lengths is not None and lengths.contains(value))


def _is_plot(call: ast.Call) -> bool:
    return callee_name(call) in _PLOTS and len(call.args) < 3  # a tensor's own `scatter` takes three


def _is_brought_to_cpu(node: ast.AST) -> bool:
    while isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
        if (name := callee_name(node)) in (*_ANY_DEVICE, "numpy"):
            return name in ("cpu", "numpy")
        node = node.func if isinstance(node, ast.Call) else node.value
    return False


def _serves_the_cpu(evidence: Evidence, helper: Code, on_the_way: set[Code], depth: int = 0) -> bool:
    """Whether another caller of the function builds a dataset from its results, or reads them on the CPU."""
    name = getattr(helper.node, "name", "")
    for code in callers.program_around(evidence, helper):
        is_named = name in (getattr(code.node, "id", None), getattr(code.node, "attr", None))
        call = code.parent
        if not is_named or call is None or call in on_the_way or not isinstance(code.node, ast.Name | ast.Attribute):
            continue
        if definitions.definition_of(code, [helper.file]) != helper:
            continue
        is_handed_on = getattr(call.node, "func", None) is not code.node  # to `map`, or as a `collate_fn`
        if is_handed_on or _gathers_data(call) or _needs_the_cpu(call, on_the_way, 0):
            return True
        outer = call.function if isinstance(call.statement.node, ast.Return) else None
        if outer is not None and depth < _MAX_DEPTH and _serves_the_cpu(evidence, outer, on_the_way, depth + 1):
            return True
    return False


def _gathers_data(call: Code) -> bool:
    owner = call.enclosing(ast.ClassDef)
    if owner is not None and definitions.methods(owner).keys() & {"__getitem__", "__iter__"}:
        return True
    return any(
        isinstance(outer.node, ast.ListComp | ast.DictComp)
        or (callee_name(outer.node) or "").endswith(("append", "Dataset", "DataLoader"))
        for outer in call.ancestors()
    )
