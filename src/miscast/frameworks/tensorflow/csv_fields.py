"""CSV fields that do not parse as the dtype of their column's default.

They fail inside a running pipeline, so the readers are noted while it is built.
"""

import re
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.experimental.ops import readers
from tensorflow.python.ops import gen_parsing_ops

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.tensorflow import failures
from miscast.model.contracts import Component, Contract
from miscast.model.evidence import ONLY_ONCE, Evidence
from miscast.model.facts import WrongDeclaration
from miscast.model.places import Span
from miscast.source.frames import user_stack
from miscast.source.positions import stack_of
from miscast.source.sites import Site, here_with_callers

# `decode_csv` gives the number of the record, and `CsvDataset` does not.
_INVALID = re.compile(r"Field (\d+) in record (\d+ )?is not a valid (int32|int64|float|double): (.*)")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_TRAILER = re.compile(r" ?\[Op:.*")

_decoders: deque[tuple[Site | None, list[str]]] = deque(maxlen=32)
_datasets: deque[tuple[Site | None, list[str]]] = deque(maxlen=32)


def install(patches: Patches) -> None:
    patches.wrap(gen_parsing_ops, "decode_csv", _decode)
    patches.wrap(readers.CsvDatasetV2, "__init__", _note_dataset)
    patches.on_undo(_decoders.clear)
    patches.on_undo(_datasets.clear)


def examine(text: str) -> Evidence | None:
    """Nothing is said if several readers could have raised the error."""
    found = _INVALID.search(text)
    if found is None:
        return None
    column, declared = int(found[1]), tf.as_dtype(found[3]).name
    noted = _decoders if found[2] else _datasets
    stacks = [stack_of(site) for site, columns in tuple(noted) if columns[column : column + 1] == [declared]]
    return _evidence(text, stacks[-1]) if len({stack[:1] for stack in stacks}) == 1 else None


def _decode(decode: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        columns = decode(*args, **kwargs)
    except tf.errors.InvalidArgumentError as error:
        text = str(error)
        failures.submit(error, lambda frames: _evidence(text, user_stack(frames)))
        raise
    if not tf.executing_eagerly():
        _decoders.append((here_with_callers(), [each.dtype.name for each in columns]))
    return columns


def _note_dataset(initialise: Callable[..., None], dataset: Any, /, *args: Any, **kwargs: Any) -> None:
    initialise(dataset, *args, **kwargs)
    _datasets.append((here_with_callers(), [spec.dtype.name for spec in dataset._element_spec]))


def _evidence(text: str, stack: tuple[Span, ...]) -> Evidence | None:
    found = _INVALID.search(text)
    if found is None or not stack:
        return None
    field = _TRAILER.sub("", found[4]).strip()
    component = Component((int(found[1]),), tf.as_dtype(found[3]).name, _dtype_for(field))
    wrong = WrongDeclaration(
        Contract("csv", stack[0], (component,)), field=None if component.actual == "string" else field
    )
    return Evidence(wrong, "parse", stack, message=text, framework="tensorflow", no_retry=ONLY_ONCE)


def _dtype_for(field: str) -> str:
    """The narrowest dtype, after int32, that keeps every digit of the field."""
    if not _NUMBER.fullmatch(field):
        return "string"
    if field.lstrip("+-").isdigit():
        return "int64" if abs(int(field)) < 2**63 else "string"
    is_small = abs(float(field)) < 2**24
    return "float32" if is_small and float(str(np.float32(field))) == float(field) else "float64"
