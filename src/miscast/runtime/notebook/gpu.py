"""Answers a notebook's `!nvidia-smi` for the virtual GPU, on a machine that has no driver to ask."""

import os
import re
import shlex
import subprocess
from functools import cache

from miscast.model.settings import Settings
from miscast.model.sizes import MIB

_CALL = re.compile(
    r"(?P<before>(?:^|[;&|(`])\s*)(?:/[\w/]*/)?nvidia-smi(?![\w.-])(?P<options>(?:(?! \d>)[^;&|)`<>#\n])*)", re.M
)
_QUERY = re.compile(r"--query-gpu[= ]['\"]?([\w.,]+)")


def answered(command: str, settings: Settings) -> str:
    """The shell command, with each `nvidia-smi` in it replaced by one that prints the answer."""
    if os.name != "posix" or settings.virtual not in ("auto", "cuda") or not _CALL.search(command) or _has_driver():
        return command
    return _CALL.sub(
        lambda call: f"{call['before']}printf '%s\\n' {shlex.join(_answer(call['options'], settings))} ", command
    )


def _answer(options: str, settings: Settings) -> list[str]:
    gpus, card = settings.gpus, settings.card
    name, memory, capability = card.device_name, card.total // MIB, "{}.{}".format(*card.capability)
    if query := _QUERY.search(options):
        fields, unit = query[1].split(","), "" if "nounits" in options else " MiB"
        known = {"name": name, "gpu_name": name, "count": gpus, "compute_cap": capability}
        known |= dict.fromkeys(("memory.total", "memory.free"), f"{memory}{unit}") | {"memory.used": f"0{unit}"}
        rows = [[{**known, "index": index}.get(field, "[N/A]") for field in fields] for index in range(gpus)]
        header = [f"{field} [MiB]" if field.startswith("memory.") else field for field in fields]
        return [", ".join(map(str, row)) for row in ([] if "noheader" in options else [header]) + rows]
    if {"-L", "--list-gpus"} & set(options.split()):
        return [f"GPU {index}: {name}" for index in range(gpus)]
    return [
        "This machine has no NVIDIA driver. miscast offers PyTorch a virtual GPU, which computes on the CPU.",
        *(f"GPU {index}: {name}, {memory} MiB, compute capability {capability}" for index in range(gpus)),
    ]


@cache
def _has_driver() -> bool:
    try:
        return subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode == 0
    except OSError:
        return False
