"""Keeps a loader's workers from preparing batches that a pass under `--max-batches` will never hand out.

Each batch is still made by the worker that would have made it, so its random numbers are those of a whole pass.
"""

from typing import Any

from torch.utils.data.dataloader import _DatasetKind, _MultiProcessingDataLoaderIter

from miscast.frameworks.common import active
from miscast.frameworks.common.patches import Function, Patches
from miscast.frameworks.pytorch.diagnosis import last_batches
from miscast.frameworks.pytorch.intercept import steps


def install(patches: Patches, limit: int) -> None:
    order_batch = _MultiProcessingDataLoaderIter._try_put_index

    def ordered_ahead(iterator: Any) -> int:
        """Whether the last batch is to be a smaller one is known only when the program asks for it."""
        return limit - bool(last_batches.rows_of_last(iterator))

    def order_within_limit(original: Function, iterator: Any) -> None:
        if iterator._send_idx < (1 if _is_past_the_last_step() else ordered_ahead(iterator)) or _is_stream(iterator):
            original(iterator)

    def take_batch(original: Function, iterator: Any) -> Any:
        """A pass that outlasts its orders is prepared ahead by as many batches as it has taken."""
        on_order = len(iterator._task_info)
        taken = iterator._send_idx - on_order
        if not _is_stream(iterator) and not iterator._shutdown:
            wanted = taken if taken >= limit else max(ordered_ahead(iterator) - taken, 1)
            ahead = min(wanted, iterator._prefetch_factor * iterator._num_workers)
            for _ in range(ahead - on_order if taken else 0):
                order_batch(iterator)
        return original(iterator)

    patches.wrap(_MultiProcessingDataLoaderIter, "_try_put_index", order_within_limit)
    patches.wrap(_MultiProcessingDataLoaderIter, "_next_data", take_batch)


def _is_past_the_last_step() -> bool:
    """A pass that trains is then stopped in its first batch."""
    return steps.tally().steps == active.host.settings.max_steps


def _is_stream(iterator: Any) -> bool:
    """Its workers may run dry, and then an order brings no batch."""
    return bool(iterator._dataset_kind == _DatasetKind.Iterable)
