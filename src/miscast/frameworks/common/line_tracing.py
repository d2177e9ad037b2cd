"""On Python 3.11, following the program's lines slows every call. It can rest where none of the program's code runs."""

import sys
from functools import partial
from typing import Any

get_trace, set_trace = sys.gettrace, sys.settrace  # bound before the program's view of them is changed


class Hook(partial[Any]):
    """Only the interpreter holds one, so it dies when a debugger takes its place or when a call of it fails."""


def pause() -> Hook | None:
    """Returns our hook, if it was at work, for the caller to hand to `resume`."""
    hook = get_trace()
    if type(hook) is not Hook:
        return None
    set_trace(None)
    return hook


def resume(hook: Hook | None) -> None:
    if hook is not None:
        set_trace(hook)
