"""Ends a pass that `check` cuts as the whole pass ends: with a smaller batch, which much code does not expect."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import distributed
from torch.utils.data import BatchSampler, DataLoader

from miscast.frameworks.common import active, guard, whole_passes
from miscast.frameworks.common.patches import Function
from miscast.frameworks.pytorch.intercept import accumulation
from miscast.frameworks.pytorch.intercept.steps import Tally
from miscast.source.frames import live_frames, stored_attributes

NOT_TRIED = "At least one pass did not get the smaller batch that it would end with."
_FULL_BATCHES = 2  # come first, since activations meet the optimizer's state in the second
_NEXT_ROWS = "_miscast_next_rows"  # on an iterator


def rows_of_last(iterator: Any) -> int:
    """0 unless this is a pass that `check` will cut, and whose last batch is smaller than the others."""
    settings, sampler = active.host.settings, iterator._index_sampler
    if settings.is_check and type(sampler) is BatchSampler and not sampler.drop_last and not whole_passes.are_wanted:
        with suppress(Exception):  # a sampler need not have a length
            if len(sampler) > (settings.max_batches or 0) > _FULL_BATCHES:
                return len(sampler.sampler) % sampler.batch_size  # type: ignore[arg-type]
    return 0


def shorten_next(iterator: Any, may_shorten: bool, measure: Callable[[Any], int | None]) -> int:
    """Its rows, or 0 if it stays full."""
    rows = rows_of_last(iterator)
    with guard.investigating():
        is_given = may_shorten and not _has_other_ranks() and _would_meet_it(iterator, measure)
        vars(iterator)[_NEXT_ROWS] = rows * is_given
        active.host.note_last_batch(rows, iterator._index_sampler.batch_size, is_given)
        return rows * is_given
    return 0


def next_rows(draw: Function, iterator: Any) -> Any:
    """What to put around a loader's choice of the next batch's rows."""
    rows, kept = draw(iterator), vars(iterator).pop(_NEXT_ROWS, None)
    return rows[:kept] if kept else rows


def has_shown_its_memory(then: Tally, now: Tally) -> bool:
    """Since `then`, every batch has had its step, or none trains. A library may read one ahead."""
    steps, passes = now.steps - then.steps, now.backward_passes - then.backward_passes
    if accumulation.schedule().batches_per_step > 1 and (passes or torch.is_grad_enabled()):
        return False
    return not now.awaits_an_optimizer and (steps >= _FULL_BATCHES or steps == passes)


def _has_other_ranks() -> bool:
    """They might decide otherwise, and then gather batches of two sizes."""
    return distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1


def _would_meet_it(iterator: Any, measure: Callable[[Any], int | None]) -> bool:
    from miscast.source.plain_passes import is_plain_pass

    frame = next((each for each in live_frames() if each.is_users or accumulation.is_trainer(each.module)), None)
    if frame is None or not frame.is_users:
        return frame is not None and accumulation.schedule().ends_each_pass
    return is_plain_pass(frame, partial(_is_source_of, iterator), measure, len(iterator._index_sampler))


def _is_source_of(iterator: Any, value: Any) -> bool:
    loader = stored_attributes(value).get("base_dataloader", value)  # Accelerate wraps it
    is_its_loader = issubclass(type(loader), DataLoader) and loader.batch_sampler is iterator._index_sampler
    return value is iterator or is_its_loader
