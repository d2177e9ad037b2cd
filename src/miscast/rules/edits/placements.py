"""Edits that commit a JAX array to another device."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from miscast.model.evidence import Evidence
from miscast.model.findings import Fix, Grade
from miscast.model.operands import Operand
from miscast.model.origins import How
from miscast.rules.edits import variables
from miscast.rules.shared import origins, routes
from miscast.source import definitions, rewrites
from miscast.source.files import Code, code_at
from miscast.source.syntax import arguments, callee_name, imported_name, is_plain_reference, keyword, root_name, spelled


@dataclass(frozen=True)
class Placement:
    """The ways to put one operand on the anchor's device."""

    evidence: Evidence
    operand: Operand
    origin: origins.Origin | None
    device: str
    anchor: Operand | None = None

    def fixes(self) -> list[Fix]:
        at_origin, at_use = list(self._at_origin()), list(self._at_use())
        is_shared = self.origin is not None and (code := self.origin.code) is not None and _serves_both(code, self)
        return at_use if is_shared else [*at_origin, *at_use]

    def advice(self, name: str) -> str:
        return f"put {name} on the same {'devices' if ',' in self.device else 'device'} with `jax.device_put`"

    def _at_origin(self) -> Iterator[Fix]:
        code = self.origin.code if self.origin and self.origin.step.how is How.MOVED else None
        if code is not None and (written := _device_argument(code)) is not None:
            for expression in self._expressions(code)[:2]:
                yield Fix(
                    "put it on the same device in the first place",
                    rewrites.replace_with(written, expression),
                    Grade.KEEPS,
                )

    def _at_use(self) -> Iterator[Fix]:
        use = routes.use_of(self.operand) or code_at(self.operand.span if self.operand.path else None)
        function = use and spelled(use.file, "jax.device_put")
        for expression in self._expressions(use)[:1] if use and function else ():
            assert use is not None
            yield Fix(
                "copy it to the same device for this use",
                rewrites.surround(use, f"{function}(", f", {expression})"),
                Grade.EXACT,
            )

    def _expressions(self, place: Code) -> list[str]:
        """A variable for the device, the anchor's own words for it, or the device of an array that is there."""
        here = [each for each in variables.visible(self.evidence, place) if each.device == self.device]
        named = [each.name for each in here if each.kind == "device"]
        origin = origins.device_origin(self.evidence, self.anchor) if self.anchor else None
        written = _device_argument(origin.code) if origin and origin.code else None
        if "," in self.device:  # an array's own sharding would split the other along axes that it may not have
            return named
        is_known = written is not None and written.file is place.file and _is_global(written, place)
        borrowed = [f"{each.name}.sharding" for each in here if each.kind == "tensor"]
        return list(dict.fromkeys([*([written.text] if written and is_known else []), *named[:1], *borrowed[:1]]))


def _device_argument(call: Code) -> Code | None:
    given = arguments(call)[1:2] if callee_name(call.node) == "device_put" else []
    return keyword(call, "device") or next(iter(given), None)


def _is_global(expression: Code, place: Code) -> bool:
    """Whether the expression means the same at another place."""
    root = root_name(expression.node)
    names = [each for each in expression.walk() if isinstance(each.node, ast.Name)]
    if root is None or len(names) != 1:
        return False
    bound = definitions.binding_of(root, expression)
    is_imported = bound is None and imported_name(names[0]) is not None
    return is_imported or (
        is_plain_reference(expression.node) and bound is not None and bound == definitions.binding_of(root, place)
    )


def _serves_both(code: Code, placement: Placement) -> bool:
    """Whether one call placed both sides, as in a loop over the devices."""
    other = origins.device_origin(placement.evidence, placement.anchor) if placement.anchor else None
    return other is not None and other.code == code
