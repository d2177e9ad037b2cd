"""Marks what a data loader hands out, and ends its passes early under `--max-batches`."""

from collections import UserDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data.dataloader import _BaseDataLoaderIter

from miscast.frameworks.common import active, guard, whole_passes
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.diagnosis import prefetching, schedules
from miscast.frameworks.pytorch.intercept import accumulation, steps
from miscast.model.origins import How
from miscast.model.shortfalls import Shortfall

MAX_MARKED_PER_LIST = 64
_ROWS = "_miscast_rows"  # on an iterator: how many it has handed out in this pass
_BEGAN_AT = "_miscast_began_at"  # the tally of steps when this pass began
_IS_CUT = "_miscast_is_cut"
MAX_SPARED_BATCHES = 1024  # a pass may run `backward` and never step, as one that makes saliency maps does
# It is given an iterator and how many batches that has handed out, and says whether the pass must not be cut yet.
before_batch: Callable[[Any, int], bool] | None = None


def install(patches: Patches) -> None:
    patches.wrap(_BaseDataLoaderIter, "__next__", _next_batch)
    if (limit := active.host.settings.max_batches) is not None:
        prefetching.install(patches, limit)
        schedules.install(patches)
        if active.host.settings.is_check:
            from miscast.frameworks.pytorch.diagnosis import extreme_rows

            patches.wrap(_BaseDataLoaderIter, "_next_index", extreme_rows.drawing(limit))
        # Trainers plan their epochs, and their validation, by the loader's length.
        for owner in (DataLoader, _BaseDataLoaderIter):
            patches.wrap(owner, "__len__", partial(_short_length, limit))


def whole_length(batches: Any) -> int | None:
    """Of a loader or its iterator, whatever `--max-batches` says."""
    with suppress(Exception):  # a sampler need not have a length
        dataset = batches.dataset if isinstance(batches, DataLoader) else batches._dataset
        return None if isinstance(dataset, IterableDataset) else len(batches._index_sampler)
    return None


def _short_length(limit: int, length: Callable[[Any], int], batches: Any) -> int:
    if whole_passes.are_wanted:
        return length(batches)
    whole, planned = length(batches), _planned(limit)
    if (
        whole <= planned
        or accumulation.schedule().needs_whole_length
        or (active.host.settings.max_steps and _is_rounded_down())
    ):
        return whole
    active.host.cut_pass()
    return planned


def _is_rounded_down() -> bool:
    """`len(loader) // accumulation` would make an epoch of no steps. The program's steps are limited instead."""
    from miscast.source.frames import live_frames
    from miscast.source.quotients import is_rounded_down

    with guard.investigating():
        caller = next((each for each in live_frames() if each.function != "__len__"), None)  # past any wrappers
        return caller is not None and caller.is_users and caller.code is not None and is_rounded_down(caller.code)
    return False


def _planned(limit: int) -> int:
    """A trainer steps at the end of a pass too, so one batch more than it accumulates makes a second step."""
    per_step = accumulation.schedule().batches_per_step if active.host.settings.spares_training else 1
    return max(limit, per_step + 1) if per_step > 1 and not _steps_in_each_pass(limit) else limit


def _steps_in_each_pass(limit: int) -> bool:
    """Then the next pass has the second step, with a batch that meets both the gradients and the optimizer's state."""
    return limit > 1 and active.host.settings.shortens_long_steps and accumulation.schedule().steps_in_each_pass


def _may_go_on(iterator: _BaseDataLoaderIter, limit: int) -> bool:
    state, batches, now = vars(iterator), iterator._num_yielded, steps.tally()
    if batches == 0:  # an iterator with persistent workers serves every pass
        state.update({_BEGAN_AT: now, _IS_CUT: False})
    if batches < limit or whole_passes.are_wanted:
        return True
    if state.get(_IS_CUT) or now.is_enough or not active.host.settings.spares_training:
        return False
    if _steps_in_each_pass(limit) and whole_length(iterator) is not None:
        return False
    then = state.get(_BEGAN_AT, now)
    needs_steps = now.steps < then.steps + 2 or now.awaits_an_optimizer
    is_early_in_training = now.backward_passes > then.backward_passes and needs_steps
    return batches < _planned(limit) or (is_early_in_training and batches < MAX_SPARED_BATCHES)


def _end_pass(next_batch: Callable[[Any], Any], iterator: _BaseDataLoaderIter) -> None:
    if vars(iterator).get(_IS_CUT):
        return
    vars(iterator)[_IS_CUT] = True
    limit, all_batches, all_rows = iterator._num_yielded, whole_length(iterator), None
    with suppress(Exception):  # a stream or a sampler need not have a length
        all_rows = len(iterator._dataset)  # type: ignore[arg-type]
    if all_batches is None:
        with suppress(Exception):  # an error in a batch that the program never gets is none of its business
            try:
                next_batch(iterator)
            except StopIteration:
                return
    if all_batches is None or all_batches > limit:
        active.host.cut_pass(Shortfall(limit, vars(iterator).get(_ROWS), all_batches, all_rows))


def _expects_no_end() -> bool:
    """Whether the program called `next` with no default and no handler for the end. Its steps are limited instead."""
    from miscast.source.frames import live_frames
    from miscast.source.handlers import is_caught
    from miscast.source.syntax import arguments, callee_name

    with guard.investigating():
        frames = live_frames()
        caller = next((frame for frame in frames if frame.is_users), None)
        if caller is None or (call := caller.code) is None:
            return False
        if callee_name(call.node) != "next" or len(arguments(call)) > 1:
            return False
        hands_the_end_on = caller.frame.f_code.co_name == "__next__"
        return not hands_the_end_on and (not is_caught(StopIteration, frames) or is_caught(Exception, frames))
    return False


def _next_batch(original: Callable[[Any], Any], iterator: _BaseDataLoaderIter) -> Any:
    is_spared = before_batch is not None and before_batch(iterator, iterator._num_yielded)
    limit = active.host.settings.max_batches
    is_due = limit is not None and not _may_go_on(iterator, limit) and (not is_spared or vars(iterator).get(_IS_CUT))
    if is_due and not (active.host.settings.max_steps and _expects_no_end()):
        _end_pass(original, iterator)
        raise StopIteration
    batch = original(iterator)
    steps.note_batch()
    if limit is not None and iterator._num_yielded > limit:
        schedules.note_outlasting()
    with guard.investigating(), tags.unseen():
        if limit is not None:
            _count_rows(iterator, batch)
        for tensor in _tensors_in(batch, depth=4):
            chain = tags.link_of(tensor)
            # A tensor that the dataset keeps comes round again on every pass.
            parent = chain.parent if chain is not None and chain.how is How.BATCHED else chain
            tags.record(tensor, How.BATCHED, "DataLoader", tags.device_of(tensor), parent)
    return batch


def _count_rows(iterator: _BaseDataLoaderIter, batch: Any) -> None:
    rows = getattr(iterator._index_sampler, "batch_size", None)
    if type(rows) is not int:
        rows = next((len(tensor) for tensor in _tensors_in(batch, depth=4) if tensor.dim() and not tensor.is_nested), 1)
    vars(iterator)[_ROWS] = rows + (vars(iterator).get(_ROWS, 0) if iterator._num_yielded > 1 else 0)


def _tensors_in(batch: Any, depth: int) -> Iterator[Tensor]:
    if isinstance(batch, Tensor):
        yield batch
    elif depth:
        for item in _stored_in(batch):
            yield from _tensors_in(item, depth - 1)


def _stored_in(batch: Any) -> Iterable[Any]:
    """A batch's own `__getitem__` may load, augment or count, so it is not run."""
    if isinstance(batch, (list, tuple)):
        items = list.__iter__(batch) if isinstance(batch, list) else tuple.__iter__(batch)
        return islice(items, MAX_MARKED_PER_LIST)
    if isinstance(batch, dict):
        return dict.values(batch)
    return _stored_in(vars(batch).get("data")) if isinstance(batch, UserDict) else ()
