"""The places where another run of a program could choose another precision, or another device for a model."""

import ast
import re
from collections.abc import Iterator

from miscast.fix.edited_program import EditedProgram
from miscast.model import dtypes
from miscast.model.findings import Finding
from miscast.model.methods import DTYPE_OF_METHOD
from miscast.source.files import Code
from miscast.source.syntax import arguments, called_import, callee_name, dotted_name, keyword, receiver
from miscast.source.upstream import Sources

_OTHER_PRECISION = re.compile(r"(half|double|b?float16|float64)\b")
_TAKING_A_PRECISION = ("to", "type", "set_default_dtype", "set_global_policy")
_NO_OPTION = re.compile(r"__name__|is_available")


def of(fault: Finding, program: EditedProgram) -> dict[Code, bool]:
    """Each with whether that run would work as the program is, so that an edit which names its target breaks it."""
    return dict(_of_the_device(program) if fault.kind == "device" else _of_the_precision(fault, program))


def _of_the_device(program: EditedProgram) -> Iterator[tuple[Code, bool]]:
    names = {dotted_name(each.node) for call in program.calls for each in call.walk()} - {None, "self"}
    for call in program.index.walk():
        if callee_name(call.node) in ("to", "cuda", "cpu") and (moved := receiver(call)) and moved.text in names:
            is_in_place = isinstance(call.parent_node, ast.Expr)
            targets = getattr(call.parent_node, "targets", ())
            is_kept = is_in_place or any(dotted_name(target) == moved.text for target in targets)
            if is_kept and call not in program.changed() and (_is_optional(call, program) or not program.has_run(call)):
                yield call, False


def _of_the_precision(fault: Finding, program: EditedProgram) -> Iterator[tuple[Code, bool]]:
    got, wanted = fault.got or "", fault.wanted
    for call in program.index.walk():
        for dtype, place in _precisions_chosen_by(call, program):
            is_sure = dtype and program.has_run(place) and not isinstance(place.parent_node, ast.Dict)
            if dtype == wanted and _is_optional(place, program):
                yield place, False  # without it the precision is the default one
            elif dtype != wanted and not is_sure:
                yield place, dtype in (got, None) and dtypes.is_float(got) and got != "float32"


def _precisions_chosen_by(call: Code, program: EditedProgram) -> Iterator[tuple[str | None, Code]]:
    """Each with the place that chooses it. None for one that is looked up by its name."""
    name = callee_name(call.node)
    if name is None or "autocast" in name or called_import(call).startswith("numpy"):
        return
    if name in ("half", "double", "bfloat16"):
        yield DTYPE_OF_METHOD[name], call
    given = [each for each in (keyword(call, "dtype"), keyword(call, "torch_dtype")) if each]
    given += arguments(call) if name in _TAKING_A_PRECISION else []
    for choice in (hop.code for each in given for hop in Sources(program.index).back_from(each)):
        if callee_name(choice.node) == "getattr" and "device" not in choice.text:
            yield None, choice
        elif isinstance(choice.node, ast.Attribute | ast.Constant) and (named := _OTHER_PRECISION.search(choice.text)):
            yield DTYPE_OF_METHOD.get(named[0], named[0]), choice


def _is_optional(place: Code, program: EditedProgram) -> bool:
    """Whether it depends on more than there being a GPU."""
    tests = [each.at(each.node.test) for each in place.ancestors() if isinstance(each.node, ast.If | ast.IfExp)]
    causes = ([hop.code.text for hop in Sources(program.index).back_from(test)] for test in tests)
    return isinstance(place.parent_node, ast.Dict) or any(not _NO_OPTION.search(" ".join(each)) for each in causes)
