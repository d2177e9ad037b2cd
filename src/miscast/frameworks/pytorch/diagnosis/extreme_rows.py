"""Puts a dataset's most extreme rows into a shuffled pass that `check` cuts, where a few batches would miss them.

A shuffled pass may draw any row at any time, so what fails on one of these would fail in the whole job.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor
from torch.utils.data import BatchSampler, RandomSampler, Subset

from miscast.frameworks.common import active, guard
from miscast.frameworks.common.patches import Function
from miscast.frameworks.pytorch.core import dispatch, tags, values
from miscast.source.frames import stored_attributes

TOLD = "One shuffled batch was given the rows with the data's highest and lowest values."
_MOST_ELEMENTS = 1 << 24  # of one array


def drawing(limit: int) -> Function:
    """What to put around a loader's choice of the next batch's rows."""
    drawn: WeakKeyDictionary[Any, list[list[int]]] = WeakKeyDictionary()  # the first batches of each pass
    return partial(_next_rows, drawn, limit)


def _next_rows(drawn: WeakKeyDictionary[Any, list[list[int]]], limit: int, draw: Function, iterator: Any) -> Any:
    rows, sampler = draw(iterator), iterator._index_sampler
    if type(sampler) is not BatchSampler or type(sampler.sampler) is not RandomSampler or sampler.sampler.replacement:
        return rows
    batches = drawn.setdefault(iterator._sampler_iter, [])
    place = max(limit - 1, 1)  # the last batch may be too small for them
    if len(batches) == place:
        return rows
    batches.append(rows)
    if len(batches) < place or len(sampler) <= limit:
        return rows
    seen, extremes = {row for batch in batches[:-1] for row in batch}, []
    # A fault in the program's data or indices is for its own loader to meet.
    with guard.investigating(), suppress(LookupError, TypeError), tags.unseen(), dispatch.past_the_layer():
        extremes = [row for row in _extremes(iterator._dataset, len(sampler.sampler.data_source)) if row not in seen]
    if extremes:
        active.host.disclose(TOLD)
    return list(dict.fromkeys(extremes + rows))[: len(rows)] if extremes else rows


def _extremes(dataset: Any, length: int) -> Iterator[int]:
    """Those of integers come first, since a batch may have no room for all. NaN counts as an extreme."""
    if "numpy" not in sys.modules:
        return
    chosen: Sequence[int] | None = None
    while type(dataset) is Subset and len(dataset.indices) >= length:
        chosen = dataset.indices[:length] if chosen is None else [dataset.indices[row] for row in chosen]
        dataset = dataset.dataset
    whole = length if chosen is None else len(dataset)
    arrays = [each for each in _arrays_in(dataset, whole) if each.dtype.kind in "iuf" and each.size]
    for array in sorted(arrays, key=lambda each: each.dtype.kind == "f"):
        rows = array if chosen is None else array[list(map(int, chosen))]
        yield from (int(position) // (rows.size // length) for position in (rows.argmax(), rows.argmin()))


def _arrays_in(dataset: Any, length: int) -> Iterator[Any]:
    """What the dataset keeps that has a row for each of its items. None of the program's code runs."""
    import numpy as np

    frame = getattr(sys.modules.get("pandas"), "DataFrame", None)
    kept = list(stored_attributes(dataset).values())
    for value in (*kept, *(part for each in kept if type(each) is tuple for part in each)):
        if type(value) is list and len(value) == length and all(type(each) is int for each in value):
            yield np.array(value)
        elif type(value) is frame and len(value) == length and value.size <= _MOST_ELEMENTS:
            yield from (column.to_numpy() for _, column in value.select_dtypes("number").items())
        elif type(value) is np.ndarray and value.shape[:1] == (length,) and value.size <= _MOST_ELEMENTS:
            yield value
        elif type(value) is Tensor and value.shape[:1] == (length,) and _is_readable(value):
            yield (value.detach().float() if value.is_floating_point() else value).numpy()


def _is_readable(tensor: Tensor) -> bool:
    is_plain = tensor.is_cpu and dispatch.is_dense(tensor) and not (tensor.is_quantized or tensor.is_complex())
    return is_plain and tensor.numel() <= _MOST_ELEMENTS and values.are_known(tensor)
