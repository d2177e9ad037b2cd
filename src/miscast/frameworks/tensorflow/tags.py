"""The link that a tensor carries to the step that gave it its dtype.

A variable's handle carries the link of its value. A dataset's or an iterator's carries one link for each component.
"""

from collections.abc import Sequence
from typing import Any

from tensorflow.python.framework import op_def_registry
from tensorflow.python.framework.ops import EagerTensor
from tensorflow.python.framework.tensor import Tensor
from tensorflow.python.ops.resource_variable_ops import BaseResourceVariable

from miscast.frameworks.common.lineage import Link, link
from miscast.model.origins import How
from miscast.source.frames import stored_attributes
from miscast.source.sites import here_with_callers

NUMBER = "number"
"""The operation of a link made for a Python number, which mostly takes its dtype from what it meets."""

Components = tuple[Link | None, ...]

_READS = frozenset({"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "IteratorGetNextAsOptional"})
_SPREADS = frozenset({"IteratorGetNext", "OptionalGetValue"})


class _Carriers(dict[str, tuple[int, ...]]):
    """For each operation, the positions of the inputs whose dtype its first result has."""

    def __missing__(self, name: str) -> tuple[int, ...]:
        definition = op_def_registry.get(name)
        outputs = definition.output_arg if definition and name != "Fill" else ()  # a filled tensor is a new one
        attribute = outputs[0].type_attr if outputs else ""
        found = [at for at, each in enumerate(definition.input_arg if attribute else ()) if each.type_attr == attribute]
        self[name] = carriers = (0,) if name in _READS else tuple(found)
        return carriers


_CARRIERS = _Carriers()


def variable_in(value: Any) -> Any:
    """The TensorFlow variable that the value is, or that a Keras variable wraps; else None."""
    if not issubclass(type(value), BaseResourceVariable) and type(value).__module__.startswith("keras"):
        value = stored_attributes(value).get("_value")
    return value if issubclass(type(value), BaseResourceVariable) else None


def carried_by(value: Any) -> Any:
    if isinstance(value, Tensor):
        return getattr(value, "_miscast_link", None)
    variable = variable_in(value)
    return None if variable is None else getattr(vars(variable).get("_handle"), "_miscast_link", None)


def link_of(value: Any) -> Link | None:
    found = carried_by(value)
    return found if type(found) is Link else None


def put(tensor: Any, carried: Link | Components | None) -> None:
    if carried is not None and isinstance(tensor, Tensor):
        tensor._miscast_link = carried


def record(name: str, inputs: Sequence[Any], result: Any) -> None:
    """Tag what an operation returned. `inputs` are in the order of its definition."""
    if type(result) is EagerTensor:  # nearly every eager operation, and the first operand mostly settles it
        carriers = _CARRIERS[name]
        found = getattr(inputs[carriers[0]], "_miscast_link", None) if carriers else None
        if type(found) is not Link or found.operation is NUMBER:
            found = _inherited(name, inputs) or _new_link(name, inputs, result)
        result._miscast_link = found
    elif result is None or (type(result) is list and not result):
        _record_effect(name, inputs)
    elif name in _SPREADS:
        components = carried_by(inputs[0])
        if type(components) is tuple and len(components) == len(result):
            for tensor, each in zip(result, components, strict=True):
                put(tensor, each)
    elif isinstance(result, Tensor):
        put(result, _inherited(name, inputs) or _new_link(name, inputs, result))
    elif isinstance(result, (list, tuple)):
        inherited = _inherited(name, inputs)
        for tensor in result:
            if isinstance(tensor, Tensor):
                is_same = type(inherited) is not Link or inherited.dtype == tensor.dtype.name
                put(tensor, (is_same and inherited) or _new_link(name, inputs, tensor))


def _record_effect(name: str, inputs: Sequence[Any]) -> None:
    if name == "AssignVariableOp" and carried_by(inputs[0]) is None:
        put(inputs[0], carried_by(inputs[1]))
    elif name == "MakeIterator":
        put(inputs[1], carried_by(inputs[0]))


def _inherited(name: str, inputs: Sequence[Any]) -> Any:
    weak = None
    for position in _CARRIERS[name]:
        given = inputs[position]
        for value in given if type(given) in (list, tuple) else (given,):
            found = getattr(value, "_miscast_link", None) or carried_by(value)
            if type(found) is Link and found.operation == NUMBER:
                weak = weak or found
            elif found is not None:
                return found
    return weak


def _new_link(name: str, inputs: Sequence[Any], result: Any) -> Link | None:
    # With carriers, its dtype is that of an input of which we know nothing.
    if _CARRIERS[name] or (dtype := result.dtype.name) in ("resource", "variant"):
        return None
    parent = link_of(inputs[0]) if len(inputs) else None
    how = How.CAST if name == "Cast" else How.COMPUTED
    return link(how, name, here_with_callers(skip=4), dtype, None, parent if parent and parent.dtype != dtype else None)
