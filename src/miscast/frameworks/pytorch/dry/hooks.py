"""Makes a run dry."""

from typing import Any

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook

from miscast.frameworks.common import collector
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
    patches.on_undo(register_module_parameter_registration_hook(_note_parameter).remove)
    layer.compute = engine.compute
    layer.switch_on(patches)


def _note_parameter(*_: object) -> None:
    if not torch.compiler.is_dynamo_compiling():
        collector.note_data()


def _special_for(operator: Any) -> Special | None:
    return collectives.serve if operator.namespace == "c10d" else specials.special_for(operator)
