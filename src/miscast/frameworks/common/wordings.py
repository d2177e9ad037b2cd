"""The reading of an error's text, for hooks that are loaded before any fault."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from miscast.model.readings import Reading


def stated_by(error: BaseException) -> "Reading | None":
    from miscast.messages.message import read_message

    return read_message(str(error))


def speaks_of_shapes(error: BaseException) -> bool:
    from miscast.messages.message import suspect

    reading = suspect(str(error))
    return reading is not None and reading.speaks_of("shape")


def is_of_dtypes(error: BaseException) -> bool:
    reading = stated_by(error)
    return reading is not None and reading.kind in ("dtype", "spec")
