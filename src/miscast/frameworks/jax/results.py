"""Records the values that a JAX program reads. Installed only under `miscast fix`."""

from typing import Any

from miscast.frameworks.common import readings
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.jax import internals


def install(patches: Patches) -> None:
    readings.watch_saves(patches)
    owner, name = internals.fetching_property()
    original = getattr(owner, name).fget

    def fetch(array: Any) -> Any:
        values = original(array)
        readings.offer("jax", values)
        return values

    patches.set(owner, name, property(fetch))
