"""Records the values that a JAX program reads. Installed only under `miscast fix`."""

from typing import Any

from miscast.frameworks.jax import internals
from miscast.frameworks.patches import Patches
from miscast.frameworks.recording import offer_reading


def install(patches: Patches) -> None:
    owner, name = internals.fetching_property()
    original = getattr(owner, name).fget

    def fetch(array: Any) -> Any:
        values = original(array)
        offer_reading("jax", values)
        return values

    patches.set(owner, name, property(fetch))
