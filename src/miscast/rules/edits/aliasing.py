"""Whether a program changes a tensor through an array or a name that shares its memory. A copy would lose that."""

import ast

from miscast.rules.edits import readers
from miscast.source import definitions
from miscast.source.definitions import Binding
from miscast.source.files import Code
from miscast.source.syntax import (
    arguments,
    called_import,
    callee_name,
    dotted_name,
    is_plain_reference,
    keyword,
    receiver,
)

_VIEWS = ("numpy", "detach", "view", "reshape", "ravel", "flatten", "squeeze", "unsqueeze", "t", "transpose", "permute")
_WRITING_METHODS = ("fill", "sort", "put", "partition")
_WRITING_FUNCTIONS = ("copyto", "fill_diagonal", "put", "putmask", "place", "put_along_axis", "shuffle")


def writes_through(conversion: Code, tensor: Code) -> bool:
    shares = callee_name(conversion.node) == "numpy" or called_import(conversion) == "numpy.asarray"
    return shares and _is_written(conversion) and _is_seen_again(_viewed(tensor))


def is_changed_once_handed_over(made: Code | None) -> bool:
    """Whether the tensor is given to a constructor and then changed in place. Moving the module would part the two."""
    if made is None or not isinstance(statement := made.statement.node, ast.Assign):
        return False
    reads = [read for target in statement.targets for read in readers.reads_of(made.at(target))]
    given = [
        read for read in reads if (call := read.enclosing(ast.Call)) and (callee_name(call.node) or "")[:1].isupper()
    ]
    names = {target.id for target in statement.targets if isinstance(target, ast.Name)}
    for code in (made.function or made.at(made.file.tree)).walk() if given else ():
        is_in_place = (name := callee_name(code.node) or "").endswith("_") and not name.endswith("__")
        written = [held] if is_in_place and (held := receiver(code)) else _written_by(code)
        is_ours = any(_viewed(target).text in names for target in written)
        if is_ours and (code.function != given[0].function or code.span > given[0].span):
            return True
    return False


def _is_written(array: Code) -> bool:
    statement = array.statement
    is_bound = (
        isinstance(node := statement.node, ast.Assign) and _viewed(statement.at(node.value)).span == _viewed(array).span
    )
    names = {dotted_name(target) for target in getattr(node, "targets", ())} - {None} if is_bound else set()
    for code in definitions.walk_scope(array.function or array.at(array.file.tree)):
        for target in _written_by(code):
            viewed = _viewed(target)
            bound = definitions.binding_of(viewed.text, code) if viewed.text in names else None
            is_direct = target.contains(array) and viewed == _viewed(array)
            if is_direct or (isinstance(bound, Binding) and bound.value.contains(array)):
                return True
    return False


def _written_by(code: Code) -> list[Code]:
    node, name = code.node, callee_name(code.node)
    if isinstance(node, ast.AugAssign):
        return [code.at(node.target)]
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
        return [code]
    if name in _WRITING_FUNCTIONS and called_import(code):
        return arguments(code)[:1]
    written = receiver(code) if name in _WRITING_METHODS else keyword(code, "out")
    return [written] if written else []


def _viewed(code: Code) -> Code:
    """The expression whose memory this one shares."""
    node = code.node
    if isinstance(node, ast.Subscript) or (isinstance(node, ast.Attribute) and node.attr in ("data", "T")):
        return _viewed(code.at(node.value))
    if called_import(code) == "numpy.asarray" and arguments(code):
        return _viewed(arguments(code)[0])
    source = receiver(code) if callee_name(node) in _VIEWS else None
    return _viewed(source) if source else code


def _is_seen_again(tensor: Code) -> bool:
    if not isinstance(tensor.node, ast.Name):
        return is_plain_reference(tensor.node)
    name, loop = tensor.text, tensor.enclosing(ast.For, ast.While)
    bound = definitions.binding_of(name, tensor)
    if not isinstance(bound, Binding) or bound.target.function != tensor.function:
        return True
    if definitions.ELEMENT in bound.path or is_plain_reference(_viewed(bound.value).node):
        return True
    if loop is not None and not loop.contains(bound.target):
        return True
    reads = (each for each in (tensor.function or tensor.at(tensor.file.tree)).walk() if dotted_name(each.node) == name)
    return any(each.span > tensor.span and definitions.binding_of(name, each) == bound for each in reads)
