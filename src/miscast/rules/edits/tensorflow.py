"""The ways to choose a dtype that only TensorFlow has, and casts of the arrays that it is given."""

import ast
from collections.abc import Iterator

from miscast.model import dtypes
from miscast.model.facts import DtypeFault
from miscast.model.findings import Fix, Grade
from miscast.model.origins import ARRAY, How
from miscast.rules.edits import csv_defaults, literals
from miscast.rules.edits.casts import LARGEST_PLAIN_VALUE, Cast
from miscast.rules.shared import routes, spelling
from miscast.rules.shared.origins import Origin
from miscast.source import rewrites
from miscast.source.files import Code, code_at
from miscast.source.flow import part_of
from miscast.source.literals import numbers_in
from miscast.source.rewrites import Edits
from miscast.source.syntax import argument, called_import, callee_name, spelled

# The parameter that sets a result's dtype, and whether it can ask for floats, for integers, or for both.
_CHOSEN_BY = {
    "argmax": ("output_type", 2, "int"),
    "argmin": ("output_type", 2, "int"),
    "shape": ("out_type", 1, "int"),
    "size": ("out_type", 1, "int"),
    "count_nonzero": ("dtype", 3, "any"),
    "to_number": ("out_type", 1, "same"),
    "sequence_mask": ("dtype", 2, "any"),
    "one_hot": ("dtype", 5, "any"),
    "Variable": ("dtype", 6, "any"),
}
_NUMPY_TAKES_DTYPE = ("array", "asarray", "zeros", "ones", "empty", "full", "eye", "arange", "linspace")
_NOT_ARRAYS = (ast.List, ast.ListComp, ast.Tuple, ast.Constant)


class TensorFlowCast(Cast):
    def fixes(self) -> list[Fix]:
        if self.dtype in dtypes.HALF and self._outlives_the_call:
            return list(self.at_use())  # under mixed precision, state stays in float32
        if isinstance(self.evidence.facts, DtypeFault) and self.evidence.facts.may_differ_in_scale:
            return [fix.at_most(Grade.UNSAFE) for fix in super().fixes()]
        return super().fixes()

    def _grade_at_origin(self, origin: Origin) -> Grade:
        """A variable is a weight or a running total, whose dtype has to be that of what updates it."""
        is_variable = origin.code is not None and called_import(origin.code) == "tensorflow.Variable"
        is_large = self.operand.values is not None and self.operand.values.magnitude > LARGEST_PLAIN_VALUE
        return Grade.KEEPS if is_variable and not is_large else super()._grade_at_origin(origin)

    @property
    def _outlives_the_call(self) -> bool:
        made_in = self.origin.span.function if self.origin else ""
        return self.operand in self.evidence.variables or made_in.rpartition(".")[2] in ("", "__init__", "build")

    def _may_change_origin(self, origin: Origin) -> bool:
        """A dataset that is joined has no use to cast at, and wider integers hold all that it did."""
        is_widened = dtypes.is_integer(self.operand.dtype) and self.dtype == "int64"
        is_joined = self.operand.parameter == "dataset" and origin.step.how is How.CAST
        return (is_joined and is_widened) or super()._may_change_origin(origin)

    def _where_it_is_made(self, origin: Origin, code: Code) -> Iterator[Fix]:
        for edits in _at_origin(origin, code, self.operand.dtype, self.dtype, self._variable_at(code)):
            yield Fix(f"make it {self.dtype} in the first place", edits)
        if origin.step.operation != ARRAY:
            yield from super()._where_it_is_made(origin, code)

    def _cast(self, code: Code, variable: str | None) -> Edits:
        if called_import(code) == "tensorflow.Variable":
            return ()  # the cast of a variable is a constant, which is never trained
        return cast_array(code, self.dtype) if self.operand.container == "array" else super()._cast(code, variable)


def _at_origin(origin: Origin, code: Code, before: str, dtype: str, variable: str | None) -> Iterator[Edits]:
    written = variable or spelling.literal(code.file, dtype, "tensorflow") or f'"{dtype}"'
    name, library = callee_name(code.node) or "", called_import(code)
    if origin.step.operation == ARRAY:
        yield from _of_an_array(origin, code, before, dtype)
    elif origin.step.operation == "number" and not isinstance(code.node, ast.Call):
        yield number(code, dtype, written)
    elif name == "constant" and dtypes.is_float(before) and dtypes.is_integer(dtype):
        yield literals.respell(code, dtype)  # TensorFlow does not make integers of `1.0`
    elif name == "decode_csv":
        yield _of_a_column(origin, code, dtype)
    elif library.startswith("tensorflow.") and name in _CHOSEN_BY and "keras" not in library:
        parameter, position, kinds = _CHOSEN_BY[name]
        is_same_kind = dtypes.is_integer(before) == dtypes.is_integer(dtype)
        if kinds == "any" or (is_same_kind and dtype in ("int32", "int64", "float32", "float64")):
            given = argument(code, parameter, position)
            yield rewrites.replace_with(given, written) if given else rewrites.set_keyword(code, parameter, written)


def number(code: Code, dtype: str, written: str) -> Edits:
    """Python's integers become int32, and its floats float32."""
    if edits := literals.respell(code, dtype):
        return edits
    if len(numbers_in(code)) != 1:
        return ()
    constant = spelled(code.file, "tensorflow.constant")
    return rewrites.surround(code, f"{constant}(", f", dtype={written})") if constant else ()


def cast_array(code: Code, dtype: str) -> Edits:
    declared = spelling.declaration_in(code)
    if declared is not None and dtypes.is_float(declared.dtype or "") == dtypes.is_float(dtype):
        return spelling.correct(declared, dtype)
    written = spelled(code.file, f"numpy.{dtype}") if dtype != "bool" else "bool"
    if isinstance(code.node, _NOT_ARRAYS) or callee_name(code.node) in ("list", "tolist", "len", "float", "int"):
        array = spelled(code.file, "numpy.array")
        return rewrites.surround(code, f"{array}(", f", dtype={written})") if array else ()
    written = written or f'"{dtype}"'
    if called_import(code).startswith("numpy.") and callee_name(code.node) in _NUMPY_TAKES_DTYPE and not declared:
        return rewrites.set_keyword(code, "dtype", written)
    return rewrites.append(code, f".astype({written})")


def _of_an_array(origin: Origin, made: Code, before: str, dtype: str) -> Iterator[Edits]:
    """Others may use the array too, and only another width of the same kind is sure to suit them."""
    is_same_kind = dtypes.is_float(before) == dtypes.is_float(dtype) and "bool" not in (before, dtype)
    is_narrowed = dtype in dtypes.HALF or (dtypes.is_integer(dtype) and dtype not in ("int32", "int64"))
    if is_same_kind and not is_narrowed and not routes.serves_others(made):
        yield cast_array(made, dtype)
    if (given := code_at(origin.step.stack[0])) is not None:
        is_list = isinstance(made.node, _NOT_ARRAYS)
        yield cast_array(made if is_list else given, dtype)


def _of_a_column(origin: Origin, call: Code, dtype: str) -> Edits:
    """`decode_csv` gives each column the dtype of its default."""
    defaults = csv_defaults.of_columns(call)
    column = origin.route[0].path[0] if origin.route and origin.route[0].path else None
    return retype_default(defaults, column, dtype) if isinstance(column, int) else ()


def retype_default(defaults: list[Code], column: int, dtype: str) -> Edits:
    """No edits if the default serves other columns too."""
    if not 0 <= column < len(defaults) or defaults.count(default := defaults[column]) > 1:
        return ()
    written = spelling.literal(default.file, dtype, "tensorflow") or f'"{dtype}"'
    if spelling.dtype_named_by(default) is not None and not isinstance(default.node, ast.Constant):
        return rewrites.replace_with(default, written)
    if (declared := spelling.declaration_in(default)) is not None:
        return spelling.correct(declared, dtype)
    if called_import(default) == "tensorflow.constant":
        return rewrites.set_keyword(default, "dtype", written)
    constant, inner = spelled(default.file, "tensorflow.constant"), part_of(default, (0,)) or default
    if dtype == "float32" or constant is None:
        return number(inner, dtype, written)
    return rewrites.surround(default, f"{constant}(", f", dtype={written})")
