"""Finds the expression that declares one component of some data, and corrects it."""

import ast
from dataclasses import dataclass

from miscast.model.contracts import Component, Contract
from miscast.model.places import Span
from miscast.model.stored import Shape
from miscast.rules.shared import spelling
from miscast.source import rewrites
from miscast.source.files import Code, code_at
from miscast.source.flow import Hop, Tracer
from miscast.source.rewrites import Edits
from miscast.source.syntax import argument, arguments, callee_name, imported_name, keyword, spelled

Parameter = tuple[str, int]  # its name and its position

_DECLARED_BY: dict[str, list[Parameter]] = {
    "saved dataset": [("element_spec", 1)],
    "generator": [("output_signature", 4), ("output_types", 1)],
    "callback": [("Tout", 2)],
    "records": [("features", 1)],
    "bytes": [("out_type", 1)],
    "serialized tensor": [("out_type", 1)],
    "tensor array": [("dtype", 0)],
    "signature": [("input_signature", 1)],
}
# The positions of the shape and of the dtype.
_SPECS = {
    "TensorSpec": (0, 1),
    "FixedLenFeature": (0, 1),
    "FixedLenSequenceFeature": (0, 1),
    "VarLenFeature": (None, 0),
    "RaggedFeature": (None, 0),
    "RaggedTensorSpec": (0, 1),
    "SparseTensorSpec": (0, 1),
    "map_fn": (None, 2),
    "Input": (0, 2),
    "InputLayer": (0, 2),
}


@dataclass(frozen=True)
class Declared:
    """A spec such as `TensorSpec(shape, dtype)`, or a bare dtype."""

    code: Code

    @property
    def is_spec(self) -> bool:
        return callee_name(self.code.node) in _SPECS

    @property
    def dtype(self) -> Code | None:
        return (keyword(self.code, "fn_output_signature") or self._part("dtype", 1)) if self.is_spec else self.code

    @property
    def shape(self) -> Code | None:
        return self._part("shape", 0) if self.is_spec else None

    def _part(self, name: str, which: int) -> Code | None:
        position = _SPECS[callee_name(self.code.node) or ""][which]
        return None if position is None else argument(self.code, name, position)


def whole(contract: Contract) -> Code | None:
    """The argument that holds the declaration of every component."""
    call = code_at(contract.call)
    if call is None or contract.source not in _DECLARED_BY:
        return call
    return next((found for each in _DECLARED_BY[contract.source] if (found := argument(call, *each))), None)


def written_out(contract: Contract, stack: tuple[Span, ...]) -> Code | None:
    """The same, behind any names that it is passed by."""
    given = whole(contract)
    hops = Tracer(stack).back_from(given) if given else ()
    return next((hop.code for hop in hops if not isinstance(hop.code.node, (ast.Name, ast.Attribute))), given)


def of(component: Component, contract: Contract, stack: tuple[Span, ...]) -> Declared | None:
    start, call = whole(contract), code_at(contract.call)
    if start is None or call is None:
        return None
    if contract.source not in _DECLARED_BY:  # the call is itself the spec
        return Declared(start) if callee_name(start.node) in _SPECS else None
    if not component.shape_fits and contract.source == "generator":
        start = argument(call, "output_shapes", 2) or start
    hops = Tracer(stack).back_from(start, component.path, _declares)
    found = list({hop.code for hop in hops if _declares(hop) and not hop.path})
    return Declared(found[0]) if len(found) == 1 else None


def _declares(hop: Hop) -> bool:
    return callee_name(hop.code.node) in _SPECS or spelling.dtype_named_by(hop.code) is not None


def with_dtype(declared: Declared, dtype: str) -> Edits:
    written, file = declared.dtype, declared.code.file
    if written is not None and isinstance(written.node, ast.Constant) and isinstance(written.node.value, str):
        return rewrites.replace_with(written, f"{written.text[0]}{dtype}{written.text[0]}")
    if written is not None and imported_name(written) and "." in written.text and dtype != "string":
        return rewrites.replace_with(written, f"{written.text.rpartition('.')[0]}.{dtype}")
    is_keras = callee_name(declared.code.node) in ("Input", "InputLayer")
    literal = (None if is_keras else spelled(file, f"tensorflow.{dtype}")) or f'"{dtype}"'
    name = "fn_output_signature" if callee_name(declared.code.node) == "map_fn" else "dtype"
    return rewrites.replace_with(written, literal) if written else rewrites.set_keyword(declared.code, name, literal)


def with_shape(declared: Declared, before: Shape, after: Shape) -> Edits:
    """Only the sizes that differ are rewritten, so that named sizes stay as they are."""
    written = declared.shape
    if written is not None and callee_name(written.node) == "TensorShape":
        written = next(iter(arguments(written)), None)
    if written is None:
        return ()
    if isinstance(written.node, (ast.Tuple, ast.List)) and len(written.node.elts) == len(before) == len(after):
        changed = zip(written.node.elts, before, after, strict=True)
        return tuple(
            edit
            for node, old, new in changed
            if old != new
            for edit in rewrites.replace_with(written.at(node), str(new))
        )
    return rewrites.replace_with(written, str(list(after) if isinstance(written.node, ast.List) else after))
