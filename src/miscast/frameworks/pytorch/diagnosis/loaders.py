"""Marks what a data loader hands out, and ends its passes early under `--max-batches`."""

from collections import UserDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from math import inf
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data.dataloader import _BaseDataLoaderIter
from torch.utils.weak import WeakIdKeyDictionary

from miscast.frameworks.common import active, guard, whole_passes
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.diagnosis import last_batches, prefetching, schedules
from miscast.frameworks.pytorch.intercept import accumulation, steps
from miscast.model.origins import How
from miscast.model.shortfalls import Shortfall

MAX_MARKED_PER_LIST = 64
_ROWS = "_miscast_rows"  # on an iterator: how many it has handed out in this pass
_BEGAN_AT = "_miscast_began_at"  # the tally of steps when this pass began
_HAS_ENDED_SMALL = "_miscast_has_ended_small"  # on an iterator
_IS_CUT = "_miscast_is_cut"
MAX_SPARED_BATCHES = 1024  # a pass may run `backward` and never step, as one that makes saliency maps does
# It is given an iterator and how many batches that has handed out, and says whether the pass must not be cut yet.
before_batch: Callable[[Any, int], bool] | None = None
is_growing: Callable[[Any, int], bool] | None = None  # likewise, and says whether the next batch must be a full one
_told_lengths: Any = WeakIdKeyDictionary()  # by sampler: the shortened length that the program was given


def install(patches: Patches) -> None:
    patches.wrap(_BaseDataLoaderIter, "__next__", _next_batch)
    if (limit := active.host.settings.max_batches) is not None:
        prefetching.install(patches, limit)
        schedules.install(patches)
        if active.host.settings.is_check:
            from miscast.frameworks.pytorch.diagnosis import extreme_rows

            patches.wrap(_BaseDataLoaderIter, "_next_index", extreme_rows.drawing(limit))
            patches.wrap(_BaseDataLoaderIter, "_next_index", last_batches.next_rows)
        # Trainers plan their epochs, and their validation, by the loader's length.
        for owner in (DataLoader, _BaseDataLoaderIter):
            patches.wrap(owner, "__len__", partial(_short_length, limit))


def whole_length(batches: Any) -> int | None:
    """Of a loader or its iterator, whatever `--max-batches` says."""
    with suppress(Exception):  # a sampler need not have a length
        dataset = batches.dataset if isinstance(batches, DataLoader) else batches._dataset
        return None if isinstance(dataset, IterableDataset) else len(batches._index_sampler)
    return None


def measure(value: Any) -> int | None:
    """The whole length, if it is a loader."""
    return whole_length(value) if issubclass(type(value), DataLoader) else None


def _short_length(limit: int, length: Callable[[Any], int], batches: Any) -> int:
    if whole_passes.are_wanted:
        return length(batches)
    schedule = accumulation.schedule()
    whole, planned = length(batches), _planned(limit, schedule)
    if whole <= planned or schedule.needs_whole_length or (active.host.settings.max_steps and _is_rounded_down()):
        return whole
    active.host.cut_pass()
    with suppress(TypeError):  # a list of batches may stand for a sampler
        _told_lengths[batches._index_sampler] = planned
    return planned


def _is_rounded_down() -> bool:
    """`len(loader) // accumulation` would make an epoch of no steps. The program's steps are limited instead."""
    from miscast.source.frames import live_frames
    from miscast.source.quotients import is_rounded_down

    with guard.investigating():
        caller = next((each for each in live_frames() if each.function != "__len__"), None)  # past any wrappers
        return caller is not None and caller.is_users and caller.code is not None and is_rounded_down(caller.code)
    return False


def _planned(limit: int, schedule: accumulation.Schedule) -> int:
    """A trainer steps at the end of a pass too, so one batch more than it accumulates makes a second step."""
    per_step = schedule.batches_per_step if active.host.settings.spares_training else 1
    return max(limit, per_step + 1) if per_step > 1 and not _steps_in_each_pass(limit, schedule) else limit


def _steps_in_each_pass(limit: int, schedule: accumulation.Schedule) -> bool:
    """Then the next pass has the second step, with a batch that meets both the gradients and the optimizer's state."""
    return limit > 1 and active.host.settings.shortens_long_steps and schedule.steps_in_each_pass


def _may_go_on(iterator: _BaseDataLoaderIter, limit: int) -> bool:
    state, batches, now = vars(iterator), iterator._num_yielded, steps.tally()
    if batches == 0:  # an iterator with persistent workers serves every pass
        state.update({_BEGAN_AT: now, _IS_CUT: False, _HAS_ENDED_SMALL: False})
    if batches < limit or whole_passes.are_wanted:
        return True
    if state.get(_IS_CUT) or now.is_enough or not active.host.settings.spares_training:
        return False
    schedule = accumulation.schedule()
    if _steps_in_each_pass(limit, schedule) and whole_length(iterator) is not None:
        return False
    then = state.get(_BEGAN_AT, now)
    needs_steps = now.steps < then.steps + 2 or now.awaits_an_optimizer
    is_early_in_training = now.backward_passes > then.backward_passes and needs_steps
    return batches < _planned(limit, schedule) or (is_early_in_training and batches < MAX_SPARED_BATCHES)


def _end_pass(next_batch: Callable[[Any], Any], iterator: _BaseDataLoaderIter) -> None:
    if vars(iterator).get(_IS_CUT):
        return
    vars(iterator)[_IS_CUT] = True
    limit, all_batches, all_rows = iterator._num_yielded, whole_length(iterator), None
    with suppress(Exception):  # a stream or a sampler need not have a length
        all_rows = len(iterator._dataset)  # type: ignore[arg-type]
        if iterator._drop_last and all_rows // (size := iterator._index_sampler.batch_size) == all_batches:
            all_rows -= all_rows % size
    if all_batches is None:
        with suppress(Exception):  # an error in a batch that the program never gets is none of its business
            try:
                next_batch(iterator)
            except StopIteration:
                return
    if all_batches is None or all_batches > limit:
        active.host.cut_pass(Shortfall(limit, vars(iterator).get(_ROWS), all_batches, all_rows))
    if last_batches.rows_of_last(iterator) and not vars(iterator).get(_HAS_ENDED_SMALL):
        active.host.disclose(last_batches.NOT_TRIED)


def _shorten_if_last(iterator: _BaseDataLoaderIter, limit: int | None) -> int:
    """The rows of the next batch, if it is to be as small as the last of a whole pass."""
    state, batches = vars(iterator), iterator._num_yielded
    if batches + 1 != limit or not last_batches.rows_of_last(iterator):
        return 0
    is_settled = last_batches.has_shown_its_memory(state.get(_BEGAN_AT, steps.Tally()), steps.tally())
    is_settled = is_settled and not (is_growing is not None and is_growing(iterator, batches))
    rows = last_batches.shorten_next(iterator, is_settled, measure)
    state[_HAS_ENDED_SMALL] = bool(rows)
    return rows


def _note_if_outlasting(iterator: _BaseDataLoaderIter) -> None:
    """What the program sized by the loader's length is then too short."""
    with suppress(TypeError):
        if iterator._num_yielded > (told := _told_lengths.get(iterator._index_sampler, inf)):
            active.host.cut_pass(Shortfall(told, None, whole_length(iterator), is_outlasted=True))
            schedules.note_extra_batch()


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
    fewer_rows = _shorten_if_last(iterator, limit)
    batch = original(iterator)
    steps.note_batch()
    if limit is not None and iterator._num_yielded > limit:
        _note_if_outlasting(iterator)
    with guard.investigating(), tags.unseen():
        if limit is not None:
            _count_rows(iterator, batch, fewer_rows)
        for tensor in _tensors_in(batch, depth=4):
            chain = tags.link_of(tensor)
            # A tensor that the dataset keeps comes round again on every pass.
            parent = chain.parent if chain is not None and chain.how is How.BATCHED else chain
            tags.record(tensor, How.BATCHED, "DataLoader", tags.device_of(tensor), parent)
    return batch


def _count_rows(iterator: _BaseDataLoaderIter, batch: Any, fewer_rows: int) -> None:
    rows = fewer_rows or getattr(iterator._index_sampler, "batch_size", None)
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
