"""Finds code that needs a value to stay on the CPU, whether or not the run got there."""

import ast

from miscast.model.evidence import Evidence
from miscast.rules.edits import callers
from miscast.source import downstream
from miscast.source.downstream import Read
from miscast.source.files import Code, code_at
from miscast.source.syntax import argument, called_import, callee_name

_CPU_LIBRARIES = ("numpy", "matplotlib", "sklearn", "scipy", "pandas", "seaborn", "cv2", "PIL")


def would_see(evidence: Evidence, moved: Code) -> bool:
    """Whether a move of the expression, or of what an assignment's target is given, would reach such code."""
    failed = code_at(evidence.location)
    index = callers.index_around(evidence, moved)
    reads = downstream.reads(moved, index, lambda read: read.by == failed or downstream.leaves_its_device(read))
    return any(map(_needs_the_cpu, reads))


def _needs_the_cpu(read: Read) -> bool:
    name, by = callee_name(read.by.node), read.by
    is_packed = name == "pack_padded_sequence" and argument(by, "lengths", 1) == read.value
    is_taken = name in ("numpy", "pin_memory") or called_import(by).partition(".")[0] in _CPU_LIBRARIES
    others = (each for each in ast.iter_child_nodes(by.node) if not by.at(each).contains(read.value))
    meets_the_cpu = isinstance(by.node, ast.expr) and any(map(_is_brought_to_cpu, others))
    return is_packed or is_taken or meets_the_cpu or downstream.gathers_samples(read)


def _is_brought_to_cpu(node: ast.AST) -> bool:
    while isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
        if (name := callee_name(node)) in ("cpu", "numpy", "to", "cuda", "item"):
            return name in ("cpu", "numpy")
        node = node.func if isinstance(node, ast.Call) else node.value
    return False
