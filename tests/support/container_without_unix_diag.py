"""The same as `container`, on a kernel that tells nothing of who waits at a socket file."""

import support.container  # noqa: F401
from miscast.runtime.trial.gate import unix_diag

unix_diag._SOCK_DIAG = -1
