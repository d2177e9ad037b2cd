"""Has this process's lines followed, in the way that its Python offers."""

import sys

from miscast.runtime.coverage.recorder import Recorder
from miscast.runtime.records.journal import Journal

if sys.version_info >= (3, 12):
    from miscast.runtime.coverage.monitoring import follow
else:
    from miscast.runtime.coverage.tracing import follow

_recorder: Recorder | None = None


def start(folder: str, *, has_user_packages: bool) -> None:
    """Once for each process. A `miscast` command that a trial starts takes the recorder over."""
    global _recorder
    if _recorder is None:
        _recorder = Recorder(folder, has_user_packages)
        follow(_recorder, _recorder.start())
    elif _recorder.journal.folder != folder:
        _recorder.journal = Journal(folder)
