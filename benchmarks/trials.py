"""What a trial's shadow costs: at the start, and for each file that the program writes. Exits 1 if over budget."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PYTHON = (sys.executable,)
RUN = (*PYTHON, "-m", "miscast", "run")
TRIAL = (*RUN, "--max-batches", "2")
START_BUDGET, REWRITE_BUDGET = 0.3, 3.0
REWRITE = """
for number in range(20_000):
    with open(f"data/{number}", "w") as file:
        file.write("new")
"""


def seconds(command: tuple[str, ...], project: Path) -> float:
    began = time.perf_counter()
    subprocess.run([*command, "main.py"], cwd=project, check=True, capture_output=True)
    return time.perf_counter() - began


def medians(first: tuple[str, ...], second: tuple[str, ...], project: Path, pairs: int) -> list[float]:
    times = [(seconds(first, project), seconds(second, project)) for _ in range(pairs)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def populate(project: Path, folders: list[str], files: int) -> None:
    for folder in folders:
        (project / folder).mkdir(parents=True, exist_ok=True)
        for number in range(files):
            (project / folder / str(number)).write_text("old")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=7)
    pairs, is_over = parser.parse_args().pairs, False
    layouts = {
        "empty": ([], 0),
        "100,000 files in 100 folders": ([f"data/{number}" for number in range(100)], 1000),
        "100,000 files at the top": (["."], 100_000),
    }
    for name, layout in layouts.items():
        with tempfile.TemporaryDirectory() as folder:
            populate(project := Path(folder), *layout)
            for program in ("pass", "import torch"):
                (project / "main.py").write_text(f"{program}\nopen('log.txt', 'w').close()")
                plain, trial = medians(RUN, TRIAL, project, pairs)
                is_over |= trial - plain > START_BUDGET
                print(f"start, {name}, `{program}`: run {plain:.2f} s, trial {trial - plain:+.2f} s", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        populate(project := Path(folder), ["data"], 20_000)
        (project / "main.py").write_text(REWRITE)
        plain, trial = medians(PYTHON, TRIAL, project, pairs)
        is_over |= trial / plain > REWRITE_BUDGET
        print(f"rewriting 20,000 files: python {plain:.2f} s, trial {trial:.2f} s, {trial / plain:.2f} times")
    return int(is_over)


if __name__ == "__main__":
    sys.exit(main())
