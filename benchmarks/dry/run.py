"""The time, host memory and accuracy of dry runs, beside two other estimators. Exits 1 if over budget.

FOLDER holds `job.py`, which takes a job's words as its arguments, and `jobs.jsonl`, with each job's `job`, `card` and
the bytes that PyTorch's CUDA build `allocated` for it.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

MOST_SECONDS, MEDIAN_SECONDS, MOST_BYTES = 40, 15, 2 << 30
MOST_GROWTH = 1.5  # at ten times the batch size, where the job's own inputs are ten times as large too
PREFLIGHT_MODELS = {
    "gpt": "gpt2",
    "gpt2": "gpt2",
    "gpt-large": "gpt2-large",
    "bert": "bert-base-uncased",
    "resnet": "resnet50",
    "vit": "vit-base-patch16-224",
    "unet": "stable-diffusion-v1-5-unet",
    "llama-7b": "llama-2-7b",
    "llama-8b": "llama-3-8b",
}


class Measured(NamedTuple):
    result: dict | None  # None if the command failed
    seconds: float  # of CPU time, with all its processes
    host_bytes: int


def measure(*arguments: str | Path, whole_output: bool = False) -> Measured:
    with tempfile.TemporaryFile("w+") as output:
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        child = subprocess.Popen(
            [sys.executable, *arguments], stdout=output, stderr=subprocess.DEVNULL, env=environment
        )
        _, _, usage = os.wait4(child.pid, 0)
        output.seek(0)
        text = output.read().strip()
    try:
        result = json.loads(text if whole_output else text.rpartition("\n")[2])
    except ValueError:
        result = None
    return Measured(result, usage.ru_utime + usage.ru_stime, usage.ru_maxrss << (0 if sys.platform == "darwin" else 10))


def tenfold(words: list[str]) -> list[str]:
    return [word + "0" if word.startswith("batch=") else word for word in words]


def preflight(name: str, options: dict[str, str]) -> Measured | None:
    """It is given the job's settings as flags. None for a job that they cannot describe."""
    if name not in PREFLIGHT_MODELS or "lora" in options:
        return None
    pure = {"bfloat16": "pure-bf16", "float16": "pure-fp16"}.get(options.get("weights", ""))
    flags = [
        *("--model", PREFLIGHT_MODELS[name], "--batch-size", options["batch"]),
        *("--image-size" if name in ("resnet", "vit", "unet") else "--seq-len", options["length"]),
        *("--dtype", pure or ("amp" if "autocast" in options else "fp32")),
        *("--optimizer", "sgd-momentum" if options.get("optimizer") == "sgd" else "adamw"),
        *["--checkpointing"] * ("checkpoint" in options),
        *["--flash"] * (options.get("attention") != "eager"),
        *["--inference"] * (options.get("mode") == "infer"),
    ]
    run = measure("-m", "torch_preflight", "estimate", "--gpu", "a100-80gb", "-f", "json", *flags, whole_output=True)
    if not (run.result and run.result["resolved"]):
        return run._replace(result=None)
    parts = run.result["breakdown"]  # the reference has neither of these two
    return run._replace(result={"allocated": sum(parts.values()) - parts["CUDA_context"] - parts["fragmentation"]})


def accuracy(run: Measured | None, reference: int) -> str:
    if run is None or run.result is None:
        return "no such job" if run is None else "fails"
    return f"{run.result['allocated'] / reference - 1:+.1%}, {run.seconds:.1f} s"


def cost(run: Measured) -> str:
    return f"{run.seconds:.1f} s, {run.host_bytes >> 20:,} MiB" if run.result else "fails"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("globs", nargs="*", default=["*"], help="of the jobs to run")
    parser.add_argument("--peers", action="store_true", help="also MemTracker, and torch-preflight")
    values = parser.parse_intermixed_args()
    script, times, is_over = values.folder / "job.py", [], False
    jobs = map(json.loads, (values.folder / "jobs.jsonl").read_text().splitlines())
    peers = ["`MemTracker`", "`torch-preflight`"] * values.peers
    headings = ["Job", "Reference", "Error", "Cost", "At ten times the batch", *peers]
    print(f"| {' | '.join(headings)} |\n|{' --- |' * len(headings)}")
    for job in (job for job in jobs if any(fnmatch(job["job"], glob) for glob in values.globs)):
        name, *settings = words = job["job"].split()
        command, reference = ("-m", "miscast", "run", "--dry", "--card", job["card"]), job["allocated"]
        usual = measure(*command, script, *words)
        large = measure(*command, "--memory", "100TiB", script, *tenfold(words))
        error = accuracy(usual, reference).partition(",")[0]
        cells = [f"`{job['job']}`", f"{reference / 2**30:.1f} GiB", error, cost(usual), cost(large)]
        if values.peers:
            cells.append(accuracy(measure(Path(__file__).with_name("mem_tracker.py"), script, *words), reference))
            cells.append(accuracy(preflight(name, dict(word.split("=") for word in settings)), reference))
        print(f"| {' | '.join(cells)} |", flush=True)
        times.append(usual.seconds)
        is_over |= not (usual.result and large.result) or usual.seconds > MOST_SECONDS or usual.host_bytes > MOST_BYTES
        is_over |= large.seconds > MOST_GROWTH * usual.seconds or large.host_bytes > MOST_GROWTH * usual.host_bytes
    if not times:
        parser.error("no job matches")
    print(f"\nmedian {statistics.median(times):.1f} s, most {max(times):.1f} s")
    return int(is_over or statistics.median(times) > MEDIAN_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
