"""A run that changes none of the user's files: the supervisor starts a keeper, and the keeper the program."""

import os

from miscast.runtime.program import UsageError


def check_platform() -> None:
    if not hasattr(os, "fork"):
        raise UsageError(
            "on Windows a trial cannot be kept away from your files, so `fix`, --keep-going and the limits "
            "need WSL 2. A plain `miscast run` works here"
        )
