"""Collectives of a dry run. Large tensors are not sent, and every rank knows that from the sizes alone."""

from typing import Any

import torch
import torch.distributed as dist

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.calls import Args, Kwargs, tensors_in
from miscast.frameworks.pytorch.core.values import HOLLOW, MADE_UP, set_state, state_of
from miscast.frameworks.pytorch.dry import limits
from miscast.frameworks.pytorch.dry.engine import Engine
from miscast.frameworks.pytorch.dry.traits import traits_of

# The parts of these may differ in size from rank to rank, so no rank can tell what the others would skip.
_UNEVEN = ("alltoall_", "alltoall_base_")
_OF_OBJECTS = (
    "all_gather_object", "gather_object", "broadcast_object_list", "scatter_object_list", "send_object_list",
    "recv_object_list",
)  # fmt: skip
_WRITING_NOTHING = ("send", "barrier", "monitored_barrier_", "check_for_nan")


def install(patches: Patches, dry: Engine) -> None:
    """Objects travel as tensors of bytes, and have to arrive whatever their size."""
    if dist.is_available():
        for name in filter(lambda name: hasattr(dist, name), _OF_OBJECTS):
            patches.wrap(dist.distributed_c10d, name, dry.call_in_full)
            patches.set(dist, name, getattr(dist.distributed_c10d, name))


def serve(dry: Engine, operator: Any, args: Args, kwargs: Kwargs) -> Any:
    name, tensors = operator._opname, tensors_in(args)
    outputs = [] if name in _WRITING_NOTHING else tensors_in(args[:1])
    if name not in _UNEVEN and any(map(limits.is_large, tensors)):
        dry.disclosure.values_are_made_up()
        for tensor in outputs:
            set_state(tensor, HOLLOW)
        return _as_if_finished(operator, args, outputs)
    result = operator(*args, **kwargs)
    is_unknown = any(map(state_of, tensors))
    for tensor in outputs:
        # The ranks run one program, so what this one has made up, the others have too.
        if is_unknown or (dry.disclosure.has_made_up and tensor.is_floating_point()):
            set_state(tensor, max(MADE_UP, state_of(tensor)))
    return result


def _as_if_finished(operator: Any, args: Args, outputs: list[torch.Tensor]) -> Any:
    if traits_of(operator).returns_nothing:
        return None
    future: Any = torch.futures.Future()
    future.set_result(outputs)
    work = torch._C._distributed_c10d._create_work_from_future(future).boxed()  # type: ignore[attr-defined]
    return work if len(operator._schema.returns) == 1 else (args[0], work)
