"""Follows each component's dtype along a `tf.data` pipeline."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf
from tensorflow.python.data.util import nest

from miscast.frameworks.common import guard
from miscast.frameworks.common.lineage import Link, link
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.tensorflow import tags
from miscast.frameworks.tensorflow.tags import Components
from miscast.model.origins import ARRAY, How
from miscast.model.stored import KeyPath
from miscast.source.files import code_at
from miscast.source.flow import part_of
from miscast.source.frames import live_frames, nearest_user_frame
from miscast.source.sites import here_with_callers
from miscast.source.syntax import arguments, callee_name


def install(patches: Patches) -> None:
    patches.wrap(tf.data.Dataset, "__init__", _tag)


def leaves(structure: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """The components of an element, or of its spec, in the order in which TensorFlow counts them."""
    if isinstance(structure, Mapping):
        for key in sorted(structure):
            yield from leaves(structure[key], (*path, key))
    elif isinstance(structure, tuple):
        for key, item in zip(getattr(structure, "_fields", range(len(structure))), structure, strict=True):
            yield from leaves(item, (*path, key))
    elif structure is not None:
        yield path, structure


def links_of(dataset: Any) -> Components:
    carried = tags.carried_by(vars(dataset).get("_variant_tensor_attr"))
    return carried if type(carried) is tuple else ()


def link_for_array(dtype: str, array: Any) -> Link:
    """For an array that a call of the user's hands to TensorFlow. The link leads to the argument, if that is plain."""
    frame = nearest_user_frame(live_frames())
    for argument in arguments(frame.code) if frame and frame.code else ():
        if frame is not None and _is_same_data(frame.look_up(argument.node), array):
            return link(How.CONVERTED, ARRAY, (argument.span, frame.span), dtype, None)
    return link(How.CONVERTED, "constant", here_with_callers(), dtype, None)


def _is_same_data(given: Any, array: Any) -> bool:
    """Keras hands on the contents of a column of text, and not the column."""
    is_text = type(given).__name__ == "Series" and array.dtype.kind == given.dtype.kind == "O"
    return given is array or (is_text and len(given) == len(array))


def _tag(initialise: Callable[..., None], dataset: Any, variant_tensor: Any) -> None:
    initialise(dataset, variant_tensor)
    if not guard.state.busy and tags.carried_by(variant_tensor) is None:
        with guard.investigating():
            tags.put(variant_tensor, _components(dataset))


def _components(dataset: Any) -> Components | None:
    try:
        specs = list(leaves(dataset.element_spec))
    except AttributeError:  # a few datasets work out their spec after this point
        return None
    names = [spec.dtype.name if isinstance(spec, tf.TensorSpec) else None for _, spec in specs]
    own = vars(dataset)
    if isinstance(own.get("_tensors"), list) and len(own["_tensors"]) == len(specs):
        found = [_sliced(path, tensor) for (path, _), tensor in zip(specs, own["_tensors"], strict=True)]
    elif (function := own.get("_map_func")) is not None:
        outputs = [tags.carried_by(each) for each in function.function.graph.outputs]
        found = list(outputs[0]) if outputs and type(outputs[0]) is tuple else outputs
    else:
        sources = own.get("_datasets", own.get("_input_dataset"))
        found = [each for source in nest.flatten(sources) if source is not None for each in links_of(source)]
    if len(found) != len(names):
        site = here_with_callers()
        return tuple(link(How.LOADED, "Dataset", site, name, None) if name else None for name in names)
    return tuple(each if getattr(each, "dtype", "") == name else None for each, name in zip(found, names, strict=True))


def _sliced(path: KeyPath, tensor: Any) -> Link | None:
    """Narrows a conversion by `from_tensor_slices((x, y))` down to the `x` or the `y`."""
    chain = tags.link_of(tensor)
    if chain is None or chain.how is not How.CONVERTED or chain.operation == ARRAY:
        return chain
    stack = chain.stack()
    call = code_at(stack[0]) if stack else None
    if call is None or callee_name(call.node) not in ("from_tensor_slices", "from_tensors"):
        return chain
    part = part_of(arguments(call)[0], path) if arguments(call) else None
    return chain if part is None else link(How.CONVERTED, ARRAY, (part.span, *stack), chain.dtype, None)
