"""How many batches a training library adds up for one step. It plans by the loader's length, and may read ahead."""

import sys
from types import FrameType
from typing import Any, NamedTuple

from miscast.source.frame_locals import locals_of


class Schedule(NamedTuple):
    batches_per_step: int = 1
    steps_in_each_pass: bool = False  # however short it is, and a second pass is to come
    needs_whole_length: bool = False  # it takes a share of the batches, or validates after a number of them
    ends_each_pass: bool = False  # no limit of its own keeps it from a loader's last batch


def _of_transformers(trainer: Any) -> Schedule:
    args = trainer.args
    steps, epochs = getattr(args, "max_steps", -1), getattr(args, "num_train_epochs", 1)
    # Releases without this method end a short pass with a step on gradients that the ranks have not shared.
    shares_gradients = hasattr(trainer, "get_batch_samples") or getattr(args, "world_size", None) == 1
    has_more_passes = shares_gradients and (steps if steps > 0 else epochs) >= 2
    return Schedule(int(args.gradient_accumulation_steps), has_more_passes, ends_each_pass=steps <= 0 and epochs >= 1)


def _of_lightning(loop: Any) -> Schedule:
    trainer = loop.trainer
    limits = (trainer.limit_train_batches, trainer.limit_val_batches, trainer.limit_test_batches)
    is_whole = type(trainer.val_check_interval) is int or any(0 < limit < 1 for limit in limits)
    has_more_passes = trainer.max_epochs != 1 and trainer.max_steps != 1
    is_limited = trainer.max_steps != -1 or any(type(limit) is int or limit != 1 for limit in limits)
    is_combined = isinstance(getattr(trainer, "train_dataloader", None), list | tuple | dict)
    ends_each_pass = not (is_limited or is_combined)
    return Schedule(int(trainer.accumulate_grad_batches), has_more_passes and not is_whole, is_whole, ends_each_pass)


# By the start of a module's name: how to ask its `self`.
_TRAINERS = {
    "transformers.trainer": _of_transformers,
    "lightning.pytorch.loops": _of_lightning,
    "pytorch_lightning.loops": _of_lightning,
}


def is_trainer(module: str) -> bool:
    return module.startswith(tuple(_TRAINERS))


def schedule() -> Schedule:
    """For the loader that the calling code is asking about."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        for prefix, schedule_of in _TRAINERS.items():
            if module.startswith(prefix):
                evaluates = any(word in module + frame.f_code.co_name for word in ("evaluat", "predict"))
                try:
                    found = schedule_of(locals_of(frame).get("self"))
                except (AttributeError, TypeError):
                    if evaluates:
                        return Schedule()
                    break
                return found._replace(batches_per_step=1, steps_in_each_pass=False) if evaluates else found
        frame = frame.f_back
    state = getattr(sys.modules.get("accelerate.state"), "GradientState", None)
    return Schedule(int(getattr(state, "_shared_state", {}).get("plugin_kwargs", {}).get("num_steps", 1)))
