"""Records what Keras trains and predicts, which its compiled steps hide. Installed only under `miscast fix`."""

from functools import partial
from typing import Any

import keras
import numpy as np

from miscast.frameworks.common import recording
from miscast.frameworks.common.digests import digest_of
from miscast.frameworks.common.patches import Function, Patches
from miscast.model.results import Digest


def install(patches: Patches) -> None:
    patches.wrap(keras.Model, "fit", _fit)
    for name in ("predict", "evaluate"):
        patches.wrap(keras.Model, name, _infer)


def _fit(fit: Function, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    history = fit(model, *args, **kwargs)
    for loss in getattr(history, "history", {}).get("loss", ()):
        recording.recorder.offer("loss", "fit", partial(digest_of, loss, model.compute_dtype))
    recording.recorder.offer("parameters", "fit", partial(_norms, model))
    return history


def _infer(method: Function, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = method(model, *args, **kwargs)
    for part in keras.tree.flatten(result):
        if isinstance(part, (np.ndarray, float)):
            recording.recorder.offer("value", method.__name__, partial(digest_of, part, model.compute_dtype))
    return result


def _norms(model: Any) -> Digest | None:
    digests = (digest_of(weight.numpy()) for weight in model.trainable_weights)
    return digest_of([each.summary[-1] for each in digests if each and each.summary], model.compute_dtype)
