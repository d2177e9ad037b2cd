"""The virtual devices that the program is offered. PyTorch's own state is global, so there is one set per process."""

from typing import Literal

virtual: Literal["cuda", "mps"] | None = None
gpus = 0
