"""On a real GPU, a custom function's gradient on the wrong device is refused by the engine, in a thread of its own.

That thread has none of the program's frames, so the operands wait here until the error comes out of `backward`.
"""

from torch import Tensor

from miscast.frameworks.common.lineage import Link
from miscast.frameworks.pytorch.core.tags import link_of, set_link, unseen

_by_node: dict[str, tuple[Tensor, Tensor]] = {}


def remember(node: str, gradient: Tensor, input_chain: Link) -> None:
    with unseen():
        _by_node[node] = (
            _stand_in(gradient, str(gradient.device), link_of(gradient)),
            _stand_in(gradient, input_chain.device, input_chain),
        )


def take(node: str) -> tuple[Tensor, Tensor] | None:
    """Stand-ins for the gradient that this node returned, and for the input that it belongs to."""
    return _by_node.pop(node, None)


def _stand_in(gradient: Tensor, device: str | None, chain: Link | None) -> Tensor:
    stand_in = gradient.new_zeros((), device=device).expand(gradient.shape)
    set_link(stand_in, chain)
    return stand_in
