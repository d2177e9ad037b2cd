"""Keeps our hooks out of the stacks that TensorFlow records for operations, and prints in its errors."""

import os
from collections.abc import Callable
from typing import Any

from tensorflow.python.util import tf_stack

from miscast.frameworks.common import patches as patching
from miscast.frameworks.common.patches import Patches


def install(patches: Patches) -> None:
    folder = os.path.dirname(__file__)
    ours = frozenset({patching.__file__, *(os.path.join(folder, name) for name in os.listdir(folder))})
    patches.on_undo(_refresh)
    patches.set(tf_stack, "EMPTY_SET", ours)
    patches.wrap(tf_stack.SentinelFilter, "__init__", _start_thread)
    _refresh()


def _start_thread(initialise: Callable[[Any], None], sentinel: Any) -> None:
    initialise(sentinel)
    sentinel.update()


def _refresh() -> None:
    for filters in list(tf_stack._source_filter_stacks.values()):
        filters[0].update()
