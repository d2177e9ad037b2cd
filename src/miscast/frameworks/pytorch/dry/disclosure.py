"""Tells the user what a dry run could not check."""

from typing import NoReturn

from miscast.frameworks.common import active, guard
from miscast.model import made_up

_NOTICE = "this dry run does not compute large tensors, so losses and other values that it prints are made up"


class NeedsValues(NotImplementedError):
    """The program needs something that a dry run cannot give."""


class Disclosure:
    def __init__(self) -> None:
        self.has_made_up = False
        self.made_up_sizes: set[int] = set()

    def values_are_made_up(self) -> None:
        if not self.has_made_up and not guard.state.busy:
            self.has_made_up = True
            active.host.notice(_NOTICE)
            active.host.unchecked_at(made_up.VALUES, None)

    def shape_is_made_up(self, size: int) -> None:
        if not guard.state.busy:
            self.made_up_sizes.add(size)
            active.host.unchecked(made_up.SHAPE)

    def refuse(self, what: str) -> NoReturn:
        error = NeedsValues(f"{what} cannot be part of a dry run")
        if not guard.state.busy:
            active.host.excuse(error, str(error))
        raise error
