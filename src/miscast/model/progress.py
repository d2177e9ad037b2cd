"""How far a program has come."""

from typing import Literal, NamedTuple

Phase = Literal["setting up", "forward", "backward", "update"]


class Progress(NamedTuple):
    phase: Phase = "setting up"
    steps: int = 0  # whose update has begun, or was about to when a limit stopped the program
    has_optimizer: bool = False
    is_enough: bool = False  # its steps are long, and the start of the second has shown what the rest would
    extra_steps: int = 0  # beyond the default of `check`, while an optimizer that steps rarely was awaited
