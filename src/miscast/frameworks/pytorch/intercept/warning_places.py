"""PyTorch blames a warning on its caller, which is now one of our handlers. This puts it back on the program's line."""

import sys
import warnings
from types import FrameType

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.calls import Function

_OURS = "miscast.frameworks."


def install(patches: Patches) -> None:
    patches.wrap(warnings, "_showwarnmsg", _show)


def _show(show: Function, warning: warnings.WarningMessage) -> None:
    frame: FrameType | None = sys._getframe()
    while frame is not None and (frame.f_code.co_filename, frame.f_lineno) != (warning.filename, warning.lineno):
        frame = frame.f_back
    if frame is not None and _is_ours(frame) and (caller := _caller_of(frame)) is not None:
        warning.filename, warning.lineno = caller.f_code.co_filename, caller.f_lineno
    show(warning)


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(_OURS)


def _caller_of(frame: FrameType | None) -> FrameType | None:
    while frame is not None and _is_ours(frame):
        frame = frame.f_back
    if frame is not None and frame.f_code.co_name == "handle_torch_function" and frame.f_back is not None:
        return frame.f_back.f_back  # past the Python function that handed itself to the mode
    return frame
