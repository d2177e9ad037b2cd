"""Runs miscast in a fork of the current process, so that what is already imported costs nothing."""

import os
import signal
import sys
import traceback

from miscast.cli import main
from miscast.runtime.interpreter import exits
from miscast.runtime.interpreter.signals import FORWARDED_SIGNALS
from miscast.runtime.trial import keeper
from miscast.runtime.trial.starting import Child


def fork(function, environment, streams, keep=None):
    """Runs a function that returns an exit status."""
    if (pid := os.fork()) == 0:
        _become(function, environment, streams, keep)
    return Child(pid)


def launch_trial(folder, lifeline, environment, streams):
    """A `miscast.runtime.trial.starting.Launch` that forks."""

    def run():
        sys.stdout.reconfigure(line_buffering=True)
        return keeper.main(folder, lifeline)

    return fork(run, environment, streams, keep=lifeline)


def launch_command(arguments, cwd, environment, streams):
    def run():
        os.chdir(cwd)
        return main(arguments, launch_trial)

    return fork(run, environment, streams)


def _become(function, environment, streams, keep):
    status, hard_exit = 70, os._exit
    try:
        os.setsid()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for number in set(FORWARDED_SIGNALS) - {signal.SIGINT}:
            signal.signal(number, signal.SIG_DFL)
        for target, source in enumerate(streams):
            os.dup2(source, target)
        os.closerange(3, keep or 256)
        os.closerange((keep or 255) + 1, 256)
        os.environ.clear()
        os.environ.update(environment)
        status = function()
    except SystemExit as stop:
        status = stop.code or 0
    except KeyboardInterrupt:
        exits.die_by(signal.SIGINT)
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            hard_exit(status)
