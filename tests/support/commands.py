"""Runs the real command line, quickly."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

TESTS = Path(__file__).parent.parent
# Every optimizer imports torch._dynamo, which takes as long as torch itself.
PYTORCH = ("numpy", "torch", "torch._dynamo", "miscast.frameworks.pytorch.adapter")
PYTORCH += (
    "miscast.frameworks.pytorch.diagnosis.postmortem",
    "miscast.rules.device.device_mismatch",
    "miscast.rules.dtype.dtype_mismatch",
)
COMMANDS = ("wrapt", "miscast.cli.run", "miscast.cli.fix", "miscast.rules", "miscast.report.excerpts")
STATE = tempfile.TemporaryDirectory()  # where `--keep-going` keeps what a program wrote
NOT_INHERITED = ("FORCE_COLOR", "NO_COLOR", "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED", "RANK")


@dataclass
class Outcome:
    status: int  # negative for a signal
    stdout: str
    stderr: str
    report: dict | None = None

    @property
    def findings(self):
        return self.report["findings"]

    def of(self, *severities):
        return [finding for finding in self.findings if finding["severity"] in severities]


def environment(**more):
    inherited = {key: value for key, value in os.environ.items() if key not in NOT_INHERITED}
    return {**inherited, "OMP_NUM_THREADS": "1", "XDG_STATE_HOME": STATE.name, **more}


def python(*arguments, cwd, stdin="", env=None):
    """Run a new interpreter."""
    command = [sys.executable, *map(str, arguments)]
    settings = {"capture_output": True, "text": True, "timeout": 120}
    done = subprocess.run(command, cwd=cwd, input=stdin, env=environment(**env or {}), **settings)
    return Outcome(done.returncode, done.stdout, done.stderr)


class ForkServer:
    """Call it with the arguments of `miscast`. One call at a time."""

    def __init__(self, preload=()):
        command = [sys.executable, "-m", "support.server", *preload, *COMMANDS]
        pipe = subprocess.PIPE
        self._server = subprocess.Popen(command, cwd=TESTS, stdin=pipe, stdout=pipe, text=True, env=environment())

    def __call__(self, *arguments, cwd, stdin="", env=None, timeout=120):
        arguments = list(map(str, arguments))
        with tempfile.TemporaryDirectory() as scratch:
            report, *streams = (Path(scratch, name) for name in ("report.json", "stdin", "stdout", "stderr"))
            if arguments[:1] in (["check"], ["run"], ["fix"]) and "--report" not in arguments:
                arguments[1:1] = ["--report", str(report)]
            streams[0].write_text(stdin)
            request = {
                "arguments": arguments,
                "cwd": str(cwd),
                "environment": environment(**env or {}),
                "streams": list(map(str, streams)),
                "timeout": timeout,
            }
            print(json.dumps(request), file=self._server.stdin, flush=True)
            status = int(self._server.stdout.readline())
            stdout, stderr = (path.read_bytes().decode(errors="surrogateescape") for path in streams[1:])
            return Outcome(status, stdout, stderr, json.loads(report.read_text()) if report.exists() else None)

    def close(self):
        self._server.communicate()
