"""Whether a program changes a tensor through an array or a name that shares its memory. A copy would lose that."""

import ast

from miscast.model.evidence import Evidence
from miscast.rules.edits import callers
from miscast.source import downstream, upstream
from miscast.source.files import Code
from miscast.source.syntax import called_import, callee_name


def writes_through(evidence: Evidence, conversion: Code, tensor: Code) -> bool:
    """Whether the program counts on the array being the tensor's own memory, in either direction."""
    if callee_name(conversion.node) != "numpy" and called_import(conversion) != "numpy.asarray":
        return False
    index = callers.index_around(evidence, conversion)
    owners = upstream.sharing_with(tensor, index)
    uses = (read for owner in owners for read in downstream.reads_of_memory(owner, index))
    later = [read for read in uses if not conversion.contains(read.value) and not read.precedes(conversion)]
    through = downstream.reads_of_memory(conversion, index)
    is_kept = isinstance(conversion.parent_node, ast.Assign)
    is_state = any(isinstance(each.node, ast.Attribute) for each in tensor.walk() if each.parent != conversion)
    if any(read.writes for read in through):
        return is_state or bool(set(later) - set(through)) or _outlives_a_round(owners, conversion)
    return is_kept and any(read.writes for read in later)


def is_changed_once_handed_over(evidence: Evidence, made: Code | None) -> bool:
    """Whether the tensor is given to a constructor and then changed in place. Moving the module would part the two."""
    reads = downstream.reads_of_memory(made, callers.index_around(evidence, made)) if made else []
    given = [read.by for read in reads if (callee_name(read.by.node) or "")[:1].isupper()]
    owners = {read.value.enclosing(ast.ClassDef) for read in reads if read.value.text.startswith("self.")}
    outside = (read for read in reads if read.writes and (len(owners) > 1 or not read.value.text.startswith("self.")))
    return any(not read.precedes(call) for read in outside for call in given[:1])


def _outlives_a_round(owners: list[Code], conversion: Code) -> bool:
    loop = conversion.enclosing(ast.For, ast.While)
    return loop is not None and any(not loop.contains(owner) or owner.statement == loop for owner in owners)
