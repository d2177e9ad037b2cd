"""The options of a watched run."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

VirtualChoice = Literal["auto", "cuda", "mps", "off"]
Limit = Literal["--max-batches", "--max-steps", "--timeout"]
FORMATS = ("text", "json", "sarif", "github")
MAX_GPUS = 127  # a device's index is a signed byte in PyTorch


@dataclass(frozen=True)
class Settings:
    virtual: VirtualChoice = "auto"
    gpus: int = 1
    keep_going: bool = False
    max_batches: int | None = None
    max_steps: int | None = None
    timeout: int | None = None  # seconds
    allow_uploads: bool = False
    track: bool = True
    ignore: frozenset[str] = frozenset()  # rules
    user_packages: tuple[str, ...] = ()  # installed packages that count as the user's code
    library_paths: tuple[str, ...] = ()  # real paths that do not

    @property
    def limits(self) -> tuple[Limit, ...]:
        """The flags in force that may shorten the run."""
        values = (self.max_batches, self.max_steps, self.timeout)
        return tuple(flag for flag, value in zip(get_args(Limit), values, strict=True) if value)

    def unlimited(self) -> "Settings":
        """For the user's own process, where nothing would throw away what a shortened run writes."""
        return replace(self, max_batches=None, max_steps=None, timeout=None)
