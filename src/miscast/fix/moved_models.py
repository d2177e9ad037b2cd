"""Nearly all of a program uses its model, and wants it moved. This finds the code that does not, and never ran."""

import ast
import re
from collections.abc import Iterator

from miscast.fix.edited_program import EditedProgram
from miscast.source import downstream
from miscast.source.definitions import parameter_names
from miscast.source.downstream import Read
from miscast.source.files import Code
from miscast.source.syntax import arguments, called_import, callee_name, receiver, root_name
from miscast.source.upstream import Sources

_PLACES = re.compile(r"\.to\(|cuda|device|_like\(|\.new_|prepare\(")
_TO_THE_CPU = re.compile(r"""\.(cpu\(|to\(.cpu.)\)(\.eval\(\))?$""")
_FOLLOWED_METHODS = ("eval", "train", "numpy")


def needing_the_cpu(move: Code, program: EditedProgram) -> Iterator[Code]:
    """Calls of the model with data that nothing moves, and reads of its weights by NumPy."""
    yield from _built_for_a_model_on_the_cpu(move, program)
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


def _built_for_a_model_on_the_cpu(move: Code, program: EditedProgram) -> Iterator[Code]:
    """Calls of a helper that now builds on the script's device, after something has left that device."""
    helper, target = move.function, next(iter(arguments(move)), None)
    if helper is None or (target is not None and root_name(target.node) in parameter_names(helper)):
        return
    statements = program.index.walk()
    leaves = [
        code for code in statements if isinstance(code.node, ast.Expr | ast.Assign) and _TO_THE_CPU.search(code.text)
    ]
    for call in program.index.mentions_of(helper):
        if any(
            each.function == call.function and each.span < call.span and not program.has_run(each) for each in leaves
        ):
            yield call


def _is_never_moved(data: Code, program: EditedProgram) -> bool:
    calls = [hop.code for hop in Sources(program.index).back_from(data) if isinstance(hop.code.node, ast.Call)]
    is_made_here = any(called_import(call).startswith("torch.") for call in calls)
    return is_made_here and not any(_PLACES.search(call.text) for call in calls)
