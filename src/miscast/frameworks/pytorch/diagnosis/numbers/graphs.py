"""Walks the autograd graph. All use of its nodes' private attributes for bad values is here."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

MAX_NODES = 50_000


def nodes_from(roots: Iterable[Any], ends: Iterable[Any] = ()) -> Iterator[Any]:
    """The nodes that the roots lead to, short of the `ends`."""
    pending, seen = list(roots), {None, *ends}
    while pending and len(seen) < MAX_NODES:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            yield node
            pending += (following for following, _ in node.next_functions)


def leaf_of(node: Any) -> Tensor | None:
    return node.variable if type(node).__name__ == "AccumulateGrad" else None


def operation_of(node: Any) -> str:
    """`native_layer_norm` for `NativeLayerNormBackward0`."""
    return re.sub(r"(?<!^)(?=[A-Z])", "_", re.sub(r"Backward\d*$", "", type(node).__name__)).lower()


def saved_by(node: Any) -> dict[str, Tensor]:
    """Without those that a hook has packed, since unpacking may run the program's code."""
    saved = {name.removeprefix("_raw_saved_"): name for name in dir(node) if name.startswith("_raw_saved_")}
    found = {}
    for name, attribute in saved.items():
        try:
            raw = getattr(node, attribute)
            if getattr(raw, "unpack_hook", True) is None and isinstance(raw.data, Tensor):  # told from 2.10 on
                found[name] = raw.data
        except RuntimeError:  # an earlier pass has freed it
            continue
    return found


def kept_from(root: Any) -> Iterator[tuple[Any, Tensor]]:
    """The parameters, and then what the graph has saved, in the order of the forward pass."""
    nodes = list(nodes_from([root]))
    yield from ((node, leaf) for node in reversed(nodes) if (leaf := leaf_of(node)) is not None)
    for node in sorted(nodes, key=lambda node: node._sequence_nr()):
        yield from ((node, tensor) for tensor in saved_by(node).values())


def is_a_mean(loss_node: Any) -> bool:
    return bool(loss_node._saved_reduction == 1)
