"""The run that the hooks report to. The frameworks' own state is global, so there is one per process."""

from miscast.frameworks.common import evidence_cache, sampling
from miscast.frameworks.common.protocol import Host

host: Host


def serve(new_host: Host) -> None:
    """Each adapter calls this as it is installed. What an earlier run saw says nothing about this one."""
    global host
    if globals().get("host") is not new_host:
        evidence_cache.forget()
        sampling.begin(new_host.disclose)
    host = new_host
