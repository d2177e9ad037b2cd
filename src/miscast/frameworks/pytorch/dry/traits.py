"""What the engine needs to know of an operator, read once from its schema and its name."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.pytorch.core.calls import Args, Kwargs, argument, tensors_in

_UNDECLARED_VIEWS = frozenset({"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "is_same_size", "is_set_to"})
_FILLS = frozenset({
    "copy_", "fill_", "zero_", "normal_", "uniform_", "random_", "bernoulli_", "exponential_", "cauchy_",
    "log_normal_", "geometric_", "_foreach_zero_", "_foreach_copy_",
})  # fmt: skip
_LOOKUPS = frozenset({"index", "index_select", "gather", "embedding", "take", "_embedding_bag"})
_BLANKS = frozenset({
    "empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided", "zeros", "zeros_like",
    "new_zeros",
})  # fmt: skip


@dataclass(frozen=True, slots=True)
class Traits:
    name: str
    touches_no_values: bool  # a view, or a question about sizes
    ignores_first: bool  # only the shape and dtype of its first operand matter
    overwrites_first: bool
    looks_up: bool  # it reads only as much of its first operand as it returns
    is_blank: bool  # untouched memory is a true result
    is_elementwise: bool
    is_reduction: bool
    has_outs: bool
    returns_new_tensors: bool
    returns_nothing: bool
    written: tuple[tuple[int, str], ...]  # the position and name of each argument that it writes

    def written_by(self, args: Args, kwargs: Kwargs) -> list[Tensor]:
        if self.name == "native_batch_norm":  # its schema does not tell of the running statistics
            return tensors_in(args[3:5]) if args[5] else []
        return tensors_in(argument(args, kwargs, position, name) for position, name in self.written)


@cache
def traits_of(operator: Any) -> Traits:
    name, schema, tags = operator._opname, operator._schema, operator.tags
    written = [(at, each) for at, each in enumerate(schema.arguments) if each.alias_info and each.alias_info.is_write]
    is_aten = operator.namespace == "aten"
    takes_tensors = any("Tensor" in str(each.type) for each in (*schema.arguments, *schema.returns))
    is_view = operator.is_view or torch.Tag.inplace_view in tags or name in _UNDECLARED_VIEWS
    return Traits(
        name if is_aten else operator.name(),
        touches_no_values=is_view or not takes_tensors or operator.namespace in ("prim", "profiler"),
        ignores_first=is_aten and (name.endswith("_like") or name.startswith("new_")),
        overwrites_first=is_aten and name in _FILLS,
        looks_up=is_aten and name in _LOOKUPS,
        is_blank=is_aten and name in _BLANKS,
        is_elementwise=torch.Tag.pointwise in tags or name.startswith("_foreach_"),
        is_reduction=getattr(torch.Tag, "reduction", None) in tags,
        has_outs=any(each.kwarg_only for _, each in written),
        returns_new_tensors=any(each.alias_info is None for each in schema.returns),
        returns_nothing=not schema.returns,
        written=tuple((at, each.name) for at, each in written),
    )
