"""How many batches a training library adds up for one step. It plans by the loader's length, and may read ahead."""

import sys
from operator import attrgetter
from types import FrameType

from miscast.source.frame_locals import locals_of

# By the start of a module's name: where `self` has the number.
_TRAINERS = {
    "transformers.trainer": attrgetter("args.gradient_accumulation_steps"),
    "lightning.pytorch.loops": attrgetter("trainer.accumulate_grad_batches"),
    "pytorch_lightning.loops": attrgetter("trainer.accumulate_grad_batches"),
}


def batches_per_step() -> int:
    """For the loader that the calling code is asking about. 1 where no library says otherwise."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        for prefix, number_of in _TRAINERS.items():
            if module.startswith(prefix):
                if any(word in module + frame.f_code.co_name for word in ("evaluat", "predict")):
                    return 1
                try:
                    return int(number_of(locals_of(frame).get("self")))
                except (AttributeError, TypeError):
                    break
        frame = frame.f_back
    state = getattr(sys.modules.get("accelerate.state"), "GradientState", None)
    return int(getattr(state, "_shared_state", {}).get("plugin_kwargs", {}).get("num_steps", 1))
