"""Tells the user what a dry run could not check."""

from typing import NoReturn

from miscast.frameworks.common import active, guard

_NOT_COMPUTED = "the values of large tensors were not computed, so nothing that depends on them was checked"
_NOTICE = "this dry run does not compute large tensors, so losses and other values that it prints are made up"
_SHAPE = "a shape depends on values that were not computed, so it is made up, and the memory may be higher"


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
            active.host.unchecked(_NOT_COMPUTED, is_of_the_run=True)

    def shape_is_made_up(self, size: int) -> None:
        if not guard.state.busy:
            self.made_up_sizes.add(size)
            active.host.unchecked(_SHAPE)

    def refuse(self, what: str) -> NoReturn:
        error = NeedsValues(f"{what} cannot be part of a dry run")
        active.host.excuse(error, str(error))
        raise error
