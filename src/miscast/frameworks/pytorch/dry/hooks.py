"""Makes a run dry."""

import torch

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.dispatch import Layer
from miscast.frameworks.pytorch.core.values import KNOWN
from miscast.frameworks.pytorch.dry import specials
from miscast.frameworks.pytorch.dry.disclosure import Disclosure
from miscast.frameworks.pytorch.dry.engine import Engine


def install(patches: Patches, layer: Layer) -> None:
    patches.set(torch.UntypedStorage, "_miscast_values", KNOWN)
    layer.compute = Engine(Disclosure(), specials.special_for).compute
    layer.switch_on(patches)
