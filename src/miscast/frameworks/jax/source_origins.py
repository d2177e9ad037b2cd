"""Reads off the source where a value got its dtype or device. An eager array knows only the last line that made it."""

import ast
from collections.abc import Callable
from dataclasses import dataclass

from miscast.frameworks.jax import facts
from miscast.model import dtypes
from miscast.model.origins import How, Step
from miscast.model.places import Span
from miscast.source import definitions
from miscast.source.files import Code
from miscast.source.flow import Hop, Tracer
from miscast.source.frames import Frame
from miscast.source.literals import numbers_in
from miscast.source.ownership import absolute_path
from miscast.source.syntax import arguments, called_import, callee_name, keyword, receiver


def _named(how: How, kind: type | None, names: str) -> dict[str, tuple[How, type | None]]:
    return dict.fromkeys(names.split(), (how, kind))


# What each function does about the dtype, and the kind of number that it makes unless it is told another.
_FUNCTIONS = {
    **_named(How.MADE, float, "zeros ones empty eye identity linspace logspace tri one_hot Input"),
    **_named(How.MADE, float, "normal standard_normal truncated_normal uniform random rand randn"),
    **_named(How.MADE, int, "randint integers categorical"),
    **_named(How.MADE, bool, "bernoulli"),
    **_named(How.MADE, None, "full arange"),
    **_named(How.CONVERTED, None, "array asarray convert_to_tensor to_numpy"),
    **_named(How.LIKE, None, "zeros_like ones_like empty_like full_like"),
    **_named(How.LOADED, None, "load loadtxt genfromtxt fromfile frombuffer read_csv"),
    **_named(How.CAST, None, "astype cast convert_element_type"),
    **_named(How.COMPUTED, int, "argmax argmin argsort searchsorted digitize count_nonzero len"),
}
_ROUNDING = frozenset({"floor", "ceil", "round", "rint", "around", "trunc", "fix", "floor_divide", "divide"})
_ARRAY_LIBRARIES = ("jax", "numpy", "pandas", "keras.ops", "copy")


@dataclass(frozen=True)
class Reading:
    """An expression that settles a dtype."""

    how: How
    dtype: str | None  # None if the source does not say which


def read(code: Code, as_index: bool = False) -> Reading | None:
    node, name = code.node, callee_name(code.node) or ""
    if isinstance(node, ast.Compare):
        return Reading(How.COMPUTED, "bool")
    if as_index and (name in _ROUNDING or isinstance(getattr(node, "op", None), (ast.Div, ast.FloorDiv))):
        return Reading(How.COMPUTED, None)
    if (kind := _kind_of_literal(code)) is not None:
        is_operand = isinstance(code.parent_node, (ast.BinOp, ast.UnaryOp)) or _is_fill_value(code)
        return None if is_operand else Reading(How.MADE, facts.canonical(kind))
    if not isinstance(node, ast.Call) or (name in _FUNCTIONS and _is_users_function(code)):
        return None
    if called_import(code) and (dtype := _dtype_named(code.at(node.func))):
        is_constant = all(numbers_in(argument) for argument in arguments(code))
        return Reading(How.MADE if is_constant else How.CAST, dtype)
    if name not in _FUNCTIONS:
        return None
    how, kind = _FUNCTIONS[name]
    given = [each for each in (keyword(code, "dtype"), *arguments(code)) if each is not None]
    if (declared := next(filter(None, map(_dtype_named, given)), None)) or keyword(code, "dtype"):
        return Reading(how, declared)
    if any(each.text.endswith("dtype") for each in given):
        return Reading(how, None)
    data = {"full": given[1:2], "arange": given}.get(name, given[:1] if how is How.CONVERTED else [])
    kinds = set(map(_kind_of_literal, data))
    kind = kind or (float if float in kinds else kinds.pop() if len(kinds) == 1 else None)
    return Reading(how, facts.canonical(kind) if kind else None)


def step_at(code: Code, how: How, dtype: str, callers: tuple[Span, ...], device: str | None = None) -> Step:
    operation = callee_name(code.node) or ("a comparison" if isinstance(code.node, ast.Compare) else "")
    if isinstance(code.node, ast.BinOp):
        operation = {ast.Div: "/", ast.FloorDiv: "//", ast.Mult: "*", ast.Add: "+", ast.Sub: "-", ast.Pow: "**"}.get(
            type(code.node.op), "@"
        )
    return Step(how, operation, dtype, device, (code.span, *callers))


@dataclass(frozen=True)
class Search:
    """Follows an expression backwards."""

    start: Code
    path: facts.Keys
    calls: tuple[Span, ...]  # calls that are known to have run
    frames: list[Frame]

    def for_dtype(self, dtype: str, as_index: bool) -> Step | None:
        def reading_of(hop: Hop) -> Reading | None:
            is_collection = bool(hop.path) and isinstance(hop.code.node, (ast.Tuple, ast.List))
            return None if is_collection else read(hop.code, as_index)

        for hop in self._hops(lambda hop: reading_of(hop) is not None or self._has_another_dtype(hop, dtype)):
            if (reading := reading_of(hop)) is not None and reading.dtype in (None, dtype):
                return step_at(hop.code, reading.how, dtype, self.calls)
        return None

    def for_device(self, dtype: str, device: str | None) -> Step | None:
        for hop in self._hops(lambda hop: False):
            if keyword(hop.code, "device") or (callee_name(hop.code.node) == "device_put" and arguments(hop.code)[1:]):
                return step_at(hop.code, How.MOVED, dtype, self.calls, device)
        return None

    def _hops(self, stop: Callable[[Hop], bool]) -> list[Hop]:
        return list(Tracer(self.calls).back_from(self.start, self.path, lambda hop: stop(hop) or _is_foreign(hop.code)))

    def _has_another_dtype(self, hop: Hop, dtype: str) -> bool:
        """A variable that is assigned once, and is still in sight, shows whether the dtype can have come through it."""
        code = hop.code
        if not isinstance(code.node, ast.Name):
            return False
        bound = definitions.binding_of(code.text, code)
        if not isinstance(bound, definitions.Binding):
            return False
        scope = bound.target.scope
        for frame in self.frames:
            function = frame.frame.f_code
            is_home = bound.target.scope_name in ("", function.co_qualname)
            if frame.is_users and is_home and absolute_path(function.co_filename) == code.file.path:
                value = (frame.variables if bound.target.scope_name else frame.frame.f_globals).get(code.text)
                is_known = facts.is_array(value) and len(definitions.bindings_in(scope, code.text)) == 1
                return is_known and facts.dtype_of(value) != dtype
        return False


def _kind_of_literal(code: Code) -> type | None:
    kinds = {type(getattr(number.node, "value", None)) for number in numbers_in(code)}
    return next((kind for kind in (float, int, bool) if kind in kinds), None)


def _is_fill_value(code: Code) -> bool:
    """A number given to `where` or `maximum` takes the dtype of the array beside it."""
    parent = code.parent
    return parent is not None and callee_name(parent.node) in ("where", "maximum", "minimum")


def _dtype_named(code: Code) -> str | None:
    name = code.text.strip("\"'").rpartition(".")[2].rstrip("_")
    if not isinstance(code.node, (ast.Name, ast.Attribute, ast.Constant)):
        return None
    if name in ("float", "int", "bool"):
        return facts.canonical(name)
    return facts.canonical(name) if name in dtypes.HALF or name in _SIZED else None


_SIZED = frozenset({"float32", "float64", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))})


def _is_users_function(call: Code) -> bool:
    assert isinstance(call.node, ast.Call)
    return receiver(call) is None and definitions.definition_of(call.at(call.node.func), [call.file]) is not None


def _is_foreign(code: Code) -> bool:
    """We do not know what other libraries do with their arguments."""
    imported = called_import(code)
    return bool(imported) and not imported.startswith(_ARRAY_LIBRARIES) and not _is_users_function(code)
