"""Remembers where each layer was made and each model was compiled. Their faults show only later, inside `fit`."""

from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import keras

from miscast.frameworks.common import layers
from miscast.frameworks.common.patches import Function, Patches
from miscast.model.places import Span
from miscast.source.positions import stack_of
from miscast.source.sites import Site, here, here_with_callers

# Keras does not compile a loaded model whose `compile` is any other than that of this class.
TRAINER = next(base for base in keras.Model.__mro__ if "compile" in vars(base))

_made: WeakKeyDictionary[Any, Site | None] = WeakKeyDictionary()
_compiled: WeakKeyDictionary[Any, Site | None] = WeakKeyDictionary()


def install(patches: Patches) -> None:
    patches.wrap(keras.Layer, "_initialize_tracker", _make)  # and not `__init__`, whose signature Keras reads
    patches.wrap(TRAINER, "compile", _compile)


def made_at(layer: Any) -> Span | None:
    return next(iter(stack_of(_made.get(layer))), None)


def compiled_at(model: Any) -> tuple[Span, ...]:
    """The user's frames, innermost first."""
    return stack_of(_compiled.get(model)) if model is not None else ()


def _make(initialise: Function, layer: Any) -> Any:
    with suppress(AttributeError, TypeError):  # a subclass may have no hash, or none yet
        site = _made.setdefault(layer, here())
        if site and type(layer).__module__.startswith("keras") and not isinstance(layer, keras.Model):
            layers.SITES[layer] = site
    return initialise(layer)


def _compile(original: Function, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    _compiled[model] = here_with_callers()
    return original(model, *args, **kwargs)
