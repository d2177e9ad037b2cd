"""Records what Keras trains and predicts, which its compiled steps hide. Installed only under `miscast fix`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np

from miscast.frameworks.common import recording
from miscast.frameworks.common.digests import digest_of
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.common.recording import Recorder
from miscast.model.results import Digest


def install(patches: Patches) -> None:
    recorder = recording.recorder
    patches.wrap(keras.Model, "fit", partial(_fit, recorder))
    for name in ("predict", "evaluate"):
        patches.wrap(keras.Model, name, partial(_infer, recorder))


def _fit(recorder: Recorder, fit: Callable[..., Any], model: Any, /, *args: Any, **kwargs: Any) -> Any:
    history = fit(model, *args, **kwargs)
    for loss in getattr(history, "history", {}).get("loss", ()):
        recorder.offer("loss", "fit", partial(digest_of, loss, model.compute_dtype))
    recorder.offer("parameters", "fit", partial(_norms, model))
    return history


def _infer(recorder: Recorder, method: Callable[..., Any], model: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = method(model, *args, **kwargs)
    for part in keras.tree.flatten(result):
        if isinstance(part, (np.ndarray, float)):
            recorder.offer("value", method.__name__, partial(digest_of, part, model.compute_dtype))
    return result


def _norms(model: Any) -> Digest | None:
    digests = (digest_of(weight.numpy()) for weight in model.trainable_weights)
    return digest_of([each.summary[-1] for each in digests if each and each.summary], model.compute_dtype)
