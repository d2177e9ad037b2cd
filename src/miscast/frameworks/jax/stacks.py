"""The frames around an error, divided where the program called JAX."""

from dataclasses import dataclass
from itertools import dropwhile, takewhile
from pathlib import PurePath
from typing import Any

from miscast.model.places import Span
from miscast.source.frames import Frame, unfiltered_frames
from miscast.source.ownership import IS_USER_FILE
from miscast.source.positions import span_of
from miscast.source.sites import Site

_JAX = ("jax", "jaxlib")
_HELPERS = ("numpy", "opt_einsum", "contextlib", "functools", "ml_dtypes")
MAX_CALLERS = 4


@dataclass(frozen=True)
class Failure:
    error: BaseException
    inside: list[Frame]  # JAX's frames, from the one that raised out to the one that was called
    outside: list[Frame]  # the caller's, and all beyond it

    @property
    def frames(self) -> list[Frame]:
        return self.inside + self.outside

    @property
    def raiser(self) -> str:
        return self.inside[0].function if self.inside else ""

    def frame_of(self, *functions: str) -> Frame:
        return next(frame for frame in self.inside if frame.function in functions)


def failure_of(error: BaseException) -> Failure:
    frames = list(dropwhile(lambda frame: frame.package in _HELPERS, unfiltered_frames(error)))
    inside = list(takewhile(is_jax, frames))
    return Failure(error, inside, frames[len(inside) :])


def is_jax(frame: Frame) -> bool:
    return frame.package in _JAX or (frame.package in _HELPERS and not frame.is_users)


@dataclass(frozen=True)
class Place:
    """Where JAX says that a value was made."""

    stack: tuple[Span, ...] = ()  # the user's frames, innermost first
    in_layer: bool = False  # a library's layer made it, and the user's code only called that


def place_of(traceback: Any) -> Place:
    positions = list(zip(*traceback.raw_frames(), strict=True)) if traceback else []
    users = [(code, offset) for code, offset in positions if IS_USER_FILE[code.co_filename]]
    before = takewhile(lambda position: not IS_USER_FILE[position[0].co_filename], positions)
    in_layer = any(
        code.co_name in ("call", "__call__") and "jax" not in PurePath(code.co_filename).parts for code, _ in before
    )
    return Place(tuple(span_of(Site(code, offset, None)) for code, offset in users[:MAX_CALLERS]), in_layer)


def stack_in(traceback: Any) -> tuple[Span, ...]:
    return place_of(traceback).stack
