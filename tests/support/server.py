"""Imports the modules named by its arguments, then runs one miscast command in a fork for each line of its input."""

import gc
import importlib
import json
import os
import signal
import sys
from contextlib import suppress


def serve(modules):
    for name in modules:
        importlib.import_module(name)
    from support.forks import launch_command

    gc.freeze()  # or each fork's first full collection would copy every page that holds an object

    # The forks take over the standard streams, so requests must not pass through their buffers.
    with open(os.dup(0), "rb") as requests, open(os.dup(1), "wb", buffering=0) as replies:
        for line in requests:
            request = json.loads(line)
            streams = [os.open(path, os.O_RDWR | os.O_CREAT) for path in request["streams"]]
            fork = launch_command(request["arguments"], request["cwd"], request["environment"], streams)
            signal.signal(signal.SIGALRM, lambda *_, fork=fork: os.killpg(fork.pid, signal.SIGKILL))
            signal.alarm(request["timeout"])
            status = fork.wait()
            signal.alarm(0)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            with suppress(OSError):
                os.killpg(fork.pid, signal.SIGKILL)
            for descriptor in streams:
                os.close(descriptor)
            replies.write(b"%d\n" % status)


if __name__ == "__main__":
    serve(sys.argv[1:])
