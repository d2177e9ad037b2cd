"""Keeps a trial from changing anything over the network."""

from miscast.frameworks.common.patches import Patches
from miscast.runtime.uploads import clients, hub, native, refusal, skipping, trackers
from miscast.runtime.uploads.refusal import Refuse, refuse_remote_write
from miscast.runtime.uploads.trackers import offline_environment

__all__ = ["install", "offline_environment", "refuse_remote_write"]


def install(refuse: Refuse) -> None:
    """`refuse(error, message)` reports the message as unchecked, and the error as our doing."""
    refusal.report_to(refuse)
    patches = Patches()
    for part in (clients, native, hub, skipping, trackers):
        part.install(patches)
