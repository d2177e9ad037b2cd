"""What the pretend GPUs of TensorFlow and JAX share. They are CPU devices that answer to a GPU's name."""

import os
import sys
from itertools import takewhile

from miscast.frameworks.common import active

MEMORY_NOT_COUNTED = "the memory of a pretend GPU is not counted, so the program read that none is in use"

# These choose kernels by the device, and only the CPU's kernels exist.
_TOLD_THE_TRUTH = ("jax.", "jaxlib.", "tensorflow.", "keras.", "tf_keras.")
_EXCEPT = tuple(f"keras.src.backend.{backend}.distribution_lib" for backend in ("jax", "tensorflow"))


def is_wanted() -> bool:
    return active.host.settings.virtual in ("auto", "cuda")


def is_shown_unasked() -> bool:
    """These frameworks use a GPU without being told to, so a job that is tried on a card has run on it."""
    return active.host.settings.is_check or active.host.settings.counts_memory


def gpu_count() -> int:
    """`--gpus`, or as many as CUDA_VISIBLE_DEVICES names if that is fewer."""
    count, visible = active.host.settings.gpus, os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return count
    names = (name.strip() for name in visible.split(","))
    return min(count, len(list(takewhile(lambda name: name.isdecimal() or name.startswith(("GPU-", "MIG-")), names))))


def is_program_asking(*forwarders: str) -> bool:
    """As opposed to the framework itself. The modules that `forwarders` begin only pass the question on."""
    frame, skipped = sys._getframe(1), ("miscast.", *forwarders)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith(skipped):
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "")
    return not module.startswith(_TOLD_THE_TRUTH) or module.startswith(_EXCEPT)


def excuse_missing_kernel(error: BaseException) -> None:
    from miscast.source.frames import traceback_frames, user_stack

    if user_stack(traceback_frames(error.__traceback__)):  # the frameworks chain a copy that has no place
        active.host.excuse(error, "this needs a kernel that only a real GPU has")
