"""Records the values that a TensorFlow program reads. Installed only under `miscast fix`."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import ops

from miscast.frameworks.common import readings, recording
from miscast.frameworks.common.patches import Patches


def install(patches: Patches) -> None:
    tf.random.set_seed(recording.recorder.seed)
    readings.watch_saves(patches)
    patches.wrap(ops._EagerTensorBase, "_numpy", _fetch)


def _fetch(original: Callable[[Any], Any], tensor: Any) -> Any:
    array = original(tensor)
    readings.offer("tensorflow", array)
    return array
