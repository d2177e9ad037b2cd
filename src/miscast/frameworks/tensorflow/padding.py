"""A padding value has to have the dtype of the component that it pads."""

from collections.abc import Callable
from typing import Any

from tensorflow.python.data.ops import padded_batch_op

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.tensorflow import datasets, failures, schemas
from miscast.frameworks.tensorflow.gather import gather
from miscast.frameworks.tensorflow.schemas import Slot
from miscast.model.contracts import Component, Contract
from miscast.model.evidence import Evidence
from miscast.model.facts import WrongArgument
from miscast.model.stored import KeyPath
from miscast.source.files import Code, code_at
from miscast.source.flow import Tracer
from miscast.source.frames import Frame, user_stack
from miscast.source.syntax import argument


def install(patches: Patches) -> None:
    patches.wrap(padded_batch_op, "_padding_value_to_tensor", _convert)


def _convert(convert: Callable[[Any, Any], Any], value: Any, dtype: Any) -> Any:
    try:
        return convert(value, dtype)
    except TypeError as error:
        slots = [Slot("padding value", value)]

        def build(frames: list[Frame]) -> Evidence | None:
            actual = schemas.dtype_of(value)
            if actual is None:
                return None
            path, remedies = _path_of(value, dtype, frames), schemas.remedies_towards(slots, [dtype.name])
            contract = Contract("signature", None, (Component(path, dtype.name, actual),))
            found = WrongArgument(contract, "the component that it pads is")
            return gather(found, "padded_batch", slots, frames, remedies, places=[_place(path, frames)])

        repair = failures.submit(error, build)
        if repair is None:
            raise
    return convert(failures.conversions(repair, slots)[0][1], dtype)


def _path_of(value: Any, dtype: Any, frames: list[Frame]) -> KeyPath:
    """Equal numbers are one object, so the value alone does not tell which component it is for."""
    building = next(frame.variables for frame in frames if "input_dataset" in frame.variables)
    given = dict(datasets.leaves(building.get("padding_values")))
    specs = datasets.leaves(building["input_dataset"].element_spec)
    return next((path for path, spec in specs if spec.dtype == dtype and given.get(path) is value), ())


def _place(path: KeyPath, frames: list[Frame]) -> Code | None:
    stack = user_stack(frames)
    call = code_at(stack[0]) if stack else None
    given = call and argument(call, "padding_values", 2)
    hops = Tracer(stack).back_from(given, path) if given else ()
    return next((hop.code for hop in hops if not hop.path), None)
