"""Finds a prepared copy of some data that nothing reads. Where the raw data is then refused, the copy was meant."""

import ast

from miscast.rules.edits import callers, variables
from miscast.rules.edits.casts import Cast
from miscast.source.files import Code, code_at
from miscast.source.flow import Tracer
from miscast.source.index import Index
from miscast.source.syntax import callee_name

_PREPARING = ("transform", "fit_transform", "normalize", "div", "sub", "log", "log1p", "clamp", "clip")
_REDUCING = ("mean", "std", "var", "sum", "min", "max", "amin", "amax", "median", "norm", "argmax")


def unread_copy(cast: Cast) -> tuple[Code, str] | None:
    """The variable that was given, and the name of the copy."""
    use = code_at(cast.operand.span)
    if use is None:
        return None
    index, tracer = callers.index_around(cast.evidence, use), Tracer(cast.evidence.stack)
    given = [hop.code for hop in tracer.back_from(use, cast.operand.path) if isinstance(hop.code.node, ast.Name)]
    for variable in given[:3]:
        stores = set(index.stores_for(variable))
        suitable = {each.name for each in variables.visible(cast.evidence, variable) if each.dtype == cast.dtype}
        for assignment in variable.file.nodes(ast.Assign) if suitable else ():
            target, value = variable.at(assignment.targets[0]), variable.at(assignment.value)
            is_unread = isinstance(target.node, ast.Name) and target.text in suitable and not index.reads_of(target)
            if is_unread and target.text != "_" and _prepares(value, stores, index):
                return variable, target.text
    return None


def _prepares(value: Code, stores: set[Code], index: Index) -> bool:
    """Whether the value is the variable's, element by element, after more than a conversion."""

    def computes(code: Code) -> bool:
        return isinstance(code.node, ast.BinOp) or callee_name(code.node) in _PREPARING

    for read in (each for each in value.walk() if isinstance(each.node, ast.Name)):
        around = [code for code in read.ancestors() if value.contains(code)]
        is_whole = not any(callee_name(code.node) in _REDUCING for code in around)
        if is_whole and stores.intersection(index.stores_for(read)):
            return any(computes(code) or index.functions_run_by(code) for code in around)
    return False
