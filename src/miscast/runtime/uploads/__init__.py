"""Keeps a trial from changing anything over the network."""

from miscast.runtime.uploads import clients, hub, native, refusal, services, skipping, sockets, sql, trackers
from miscast.runtime.uploads.refusal import Refuse, refuse_remote_write
from miscast.runtime.uploads.trackers import offline_environment

__all__ = ["install", "offline_environment", "refuse_remote_write"]


def install(folder: str, refuse: Refuse) -> None:
    """`refuse(error, message)` reports the message as unchecked, and the error as our doing."""
    refusal.report_to(refuse)
    sockets.install(folder)
    for part in (clients, native, hub, services, skipping, sql, trackers):
        part.install()
