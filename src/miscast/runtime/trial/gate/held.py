"""Which calls wait at the gate."""

import os

from miscast.runtime.shadow.calls import REDIRECTED
from miscast.runtime.trial.gate.seccomp import Test

BINDING, ACCEPTING = ("bind", "listen"), ("accept", "accept4")
SERVING = (*BINDING, *ACCEPTING)
HANDING_OVER = 2  # MSG_PEEK, which means nothing to a send. It marks the one before which nobody could answer
NETWORK = {
    **dict.fromkeys(("connect", "sendmmsg", *SERVING), ()),
    "sendto": (Test(5, 0xFFFFFFFF),),  # one with an address
    "sendmsg": (Test(2, HANDING_OVER, is_wanted=False),),  # a filter cannot see whether it has one
}
# By the positions of the folder's descriptor, the path and the flags. The last word says whether a link is followed.
METADATA: dict[str, tuple[int | None, int | None, int | None, bool]] = {
    **dict.fromkeys(("chmod", "chown", "utime", "utimes", "setxattr", "removexattr"), (None, 0, None, True)),
    **dict.fromkeys(("lchown", "lsetxattr", "lremovexattr"), (None, 0, None, False)),
    **dict.fromkeys(("fchmod", "fchown", "fsetxattr", "fremovexattr"), (0, None, None, True)),
    **dict.fromkeys(("fchmodat", "futimesat"), (0, 1, None, True)),
    **dict.fromkeys(("setxattrat", "removexattrat"), (0, 1, 2, True)),
    **dict.fromkeys(("fchmodat2", "utimensat"), (0, 1, 3, True)),
    "fchownat": (0, 1, 4, True),
    "truncate": (None, 0, None, True),  # which Landlock judges only from Linux 6.2
}
# Only a plain output. A database, shared memory or a temporary file needs more calls than this one to agree.
OUTPUTS = {
    name: (
        Test(flags, os.O_CREAT),
        Test(flags, os.O_WRONLY | os.O_TRUNC),
        Test(flags, os.O_EXCL | REDIRECTED, is_wanted=False),
    )
    for name, flags in (("open", 1), ("openat", 2))
}
