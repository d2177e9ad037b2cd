"""Nearly all of a program uses its model, and wants it moved. This finds the code that does not, and never ran."""

import ast
import re
from collections.abc import Iterator

from miscast.fix.edited_program import EditedProgram
from miscast.source import downstream
from miscast.source.downstream import Read
from miscast.source.files import Code
from miscast.source.syntax import arguments, called_import, callee_name, receiver
from miscast.source.upstream import Sources

_PLACES = re.compile(r"\.to\(|cuda|device|_like\(|\.new_|prepare\(")
_FOLLOWED_METHODS = ("eval", "train", "numpy")


def needing_the_cpu(move: Code, program: EditedProgram) -> Iterator[Code]:
    """Calls of the model with data that nothing moves, and reads of its weights by NumPy."""
    is_in_place = isinstance(move.parent_node, ast.Expr)
    starts = program.index.stores_for(receiver(move) or move) if is_in_place else [move]

    def is_unconcerned(read: Read) -> bool:
        is_a_method = receiver(read.by) == read.value and callee_name(read.by.node) not in _FOLLOWED_METHODS
        is_earlier = is_in_place and read.precedes(move)
        return is_earlier or downstream.leaves_its_device(read) or (is_a_method and not read.only_rearranges)

    for read in (read for start in starts for read in downstream.reads(start, program.index, is_unconcerned)):
        inputs = arguments(read.by)[:1] if getattr(read.by.node, "func", None) is read.value.node else []
        is_on_the_cpu = callee_name(read.by.node) == "numpy" or any(_is_never_moved(each, program) for each in inputs)
        if is_on_the_cpu and not program.has_run(read.value):
            yield read.value


def _is_never_moved(data: Code, program: EditedProgram) -> bool:
    calls = [hop.code for hop in Sources(program.index).back_from(data) if isinstance(hop.code.node, ast.Call)]
    is_made_here = any(called_import(call).startswith("torch.") for call in calls)
    return is_made_here and not any(_PLACES.search(call.text) for call in calls)
