"""Origins for the dataset that Keras makes of a `PyDataset` or a generator, read from the source that feeds it."""

from typing import Any

import tensorflow as tf

from miscast.frameworks.common.lineage import Link, link
from miscast.frameworks.tensorflow import datasets, tags
from miscast.model.origins import ARRAY, How
from miscast.model.places import Span
from miscast.model.stored import KeyPath
from miscast.source.definitions import ELEMENT
from miscast.source.files import Code
from miscast.source.flow import Tracer
from miscast.source.frames import live_frames, user_stack
from miscast.source.syntax import argument, callee_name

_ADAPTERS = ("py_dataset_adapter", "generator_data_adapter")
_PASSES = ("fit", "evaluate", "predict")


def tag(dataset: Any) -> None:
    frames = live_frames()
    depth = next((at for at, frame in enumerate(frames) if frame.is_users), 0)
    inner, call = frames[:depth], frames[depth].code
    is_fed = any(frame.module.startswith("keras.") and frame.module.endswith(_ADAPTERS) for frame in inner)
    if not is_fed or call is None or callee_name(call.node) not in _PASSES:
        return
    fit = next((frame.variables for frame in inner if frame.function == "fit"), None)
    # Keras keeps the iterator of the training data in a variable as soon as it has made it.
    is_validation = fit is not None and "epoch_iterator" in fit
    given = argument(call, "validation_data", 7) if is_validation else argument(call, "x", 0)
    specs, known = list(datasets.leaves(dataset.element_spec)), datasets.links_of(dataset)
    if given is not None and len(specs) == len(known):
        stack = user_stack(frames)
        found = (_returned(given, *each, stack) or before for each, before in zip(specs, known, strict=True))
        tags.put(dataset._variant_tensor_attr, tuple(found))


def _returned(feed: Code, path: KeyPath, spec: Any, stack: tuple[Span, ...]) -> Link | None:
    """The one expression that gives the component."""
    if not isinstance(spec, tf.TensorSpec):
        return None
    tracer = Tracer(stack)
    hops = tracer.back_from(feed, (ELEMENT, *path), lambda hop: not hop.path)
    values = [hop.code for hop in hops if not hop.path]
    if len(values) != 1:
        return None
    return link(How.CONVERTED, ARRAY, (values[0].span, *stack), spec.dtype.name, None)
