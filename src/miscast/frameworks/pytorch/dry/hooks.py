"""Makes a run dry."""

from typing import Any

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.dispatch import Layer
from miscast.frameworks.pytorch.dry import collectives, flex_attention, refusals, specials, storages
from miscast.frameworks.pytorch.dry.disclosure import Disclosure
from miscast.frameworks.pytorch.dry.engine import Engine, Special


def install(patches: Patches, layer: Layer, disclosure: Disclosure) -> None:
    """Call it first, so that what counts or tags a storage wraps what is put in place here."""
    storages.install(patches, disclosure)
    flex_attention.install(patches, disclosure)
    refusals.install(patches)
    engine = Engine(disclosure, _special_for, layer.look_inside)
    collectives.install(patches, engine)
    layer.compute = engine.compute
    layer.switch_on(patches)


def _special_for(operator: Any) -> Special | None:
    return collectives.serve if operator.namespace == "c10d" else specials.special_for(operator)
