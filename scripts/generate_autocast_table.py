"""Write the table of CUDA's autocast lists, from `autocast_mode.h`. Not every installation has that header.

The table keeps what it already has, so that it covers every supported release. Run this after a PyTorch release:

    python scripts/generate_autocast_table.py [HEADER...]
"""

import re
import runpy
import sys
from pathlib import Path
from textwrap import fill

TABLE = Path(__file__).parents[1] / "src/miscast/frameworks/pytorch/virtual/ops/autocast_table.py"
LISTS = ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "DIFFERENT_REDISPATCH_SIGNATURE", "PROMOTE")
DOCSTRING = '"""CUDA\'s autocast lists in any supported release. Made by `scripts/generate_autocast_table.py`."""\n'


def installed_header() -> Path:
    import torch

    return Path(torch.__file__).parent / "include/ATen/autocast_mode.h"


def lists_in(header: Path) -> dict[str, set[str]]:
    """The operators of each list, as `name` or `name.overload`."""
    text = header.read_text(encoding="utf-8").replace("\\\n", " ")
    macros = dict(re.findall(r"#define AT_FORALL_(\w+)\(_\)(.*)", text))
    return {name: _operators(macros[name]) for name in LISTS}


def _operators(macro: str) -> set[str]:
    plain = (".".join(filter(None, parts)) for parts in re.findall(r"_\((\w+)(?:, (\w+))?\)", macro))
    return {*plain, *re.findall(r'"([\w.]+)"', macro)}


def main() -> None:
    known = runpy.run_path(str(TABLE)) if TABLE.exists() else {}
    found = [lists_in(Path(header)) for header in sys.argv[1:] or [installed_header()]]
    parts = [DOCSTRING]
    for name in LISTS:
        operators = sorted(set(known.get(name, ())).union(*(lists[name] for lists in found)))
        items = fill(" ".join(f'"{each}",' for each in operators), 120, initial_indent="    ", subsequent_indent="    ")
        parts.append(f"{name} = (\n{items}\n)  # fmt: skip\n")
    TABLE.write_text("\n".join(parts), encoding="utf-8")


if __name__ == "__main__":
    main()
