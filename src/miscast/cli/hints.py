"""The command that the user wants. None of them repeats the program's arguments, which may hold secrets."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from miscast.model.settings import Settings
from miscast.model.sizes import size_flag
from miscast.runtime.program import Program

_PYTHON = re.compile(r"i?python[\d.]*(\.exe)?|py")
_RUNNERS = ("uv", "poetry", "pipenv", "pdm", "pixi", "conda")
_SAVED_FILES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".npy", ".npz")
_DEBUGGERS = ("pdb", "ipdb", "pudb")
# No program is likely to have these of its own without its script saying so. Each has the name of its value.
_ONLY_OURS = {
    **dict.fromkeys(("--write", "--unsafe", "--keep-going", "--pdb", "--no-dry")),
    "--max-batches": "N",
    "--max-steps": "N",
    "--virtual": "DEVICE",
    "--keep-outputs": "FOLDER",
    "--card": "NAME",
    "--stand-in": "NAME",
    "--memory-snapshot": "FILE",
}


def command(words: Sequence[str], program: Program) -> str:
    import shlex
    import subprocess

    if program.target.startswith("-"):
        program = replace(program, target=f"./{program.target}")
    line = ["miscast", *words, *replace(program, arguments=()).command]
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(line) + (" ..." if program.arguments else "")


def fix_command(program: Program, settings: Settings) -> str:
    words = ["fix"]
    if settings.virtual != "auto":
        words += ["--virtual", settings.virtual]
    if settings.dry:
        words += ["--dry"]
    if settings.card_name:
        words += ["--card", settings.card_name]
    if settings.memory:
        words += ["--memory", size_flag(settings.memory)]
    if settings.chosen_gpus:
        words += ["--gpus", str(settings.gpus)]
    if settings.stand_ins:
        words += ["--stand-in", ",".join(settings.stand_ins)]
    for flag, limit in (("--max-batches", settings.max_batches), ("--max-steps", settings.max_steps)):
        words += [flag, str(limit)] if limit else []
    if settings.ignore:
        words += ["--ignore", ",".join(sorted(settings.ignore))]
    return command(words, program)


def for_missing_command(arguments: Sequence[str]) -> str | None:
    """For `miscast train.py`, `miscast python train.py`, `miscast model.pt` and their kin."""
    first = arguments[0]
    if first.endswith((".py", ".ipynb")) or first == "-m" or _PYTHON.fullmatch(first):
        return command(["run"], _program_in(arguments))
    if first.startswith("--") and (name := next((word for word in arguments if word in ("check", "run", "fix")), None)):
        return command([name, *arguments[: arguments.index(name)]], _program_in(arguments))
    if os.path.exists(first):
        is_log = first.endswith((".log", ".txt", ".out", ".err", ".gz"))
        return command(["explain" if is_log else "inspect"], Program(first))
    return "miscast explain 'THE ERROR'" if " " in first else None


def for_wrong_program(name: str, ours: Sequence[str], program: Program) -> str | None:
    """A complaint, for something that is run as python would not run it."""
    target = os.path.basename(program.target)
    if program.is_module:
        debugged = command(["run", "--pdb", *ours], _program_in(program.arguments))
        return f"use `{debugged}`, which opens the debugger at the fault" if target in _DEBUGGERS else None
    if _PYTHON.fullmatch(target) or (target in _RUNNERS and not os.path.exists(program.target)):
        inner = _program_in(program.arguments)
        return f"miscast takes the place of `{target}`: use `{command([name, *ours], inner)}`"
    if target.endswith((".sh", ".bash", ".sbatch", ".slurm")) or target in ("bash", "sh"):
        return f"miscast runs Python programs: in the shell script, put `miscast {name}` in place of `python`"
    if target.endswith(_SAVED_FILES):
        return f"that is no program: `{command(['inspect'], Program(program.target))}` shows what it holds"
    if not os.path.exists(program.target):
        import shutil

        if os.path.isfile(script := program.target + ".py"):
            return f"cannot open {program.target!r}: use `{command([name, *ours], replace(program, target=script))}`"
        if setting := re.match(r"\w+=", program.target):
            return f"variables come first: `{setting[0]}... {command([name, *ours], _program_in(program.arguments))}`"
        if target == "pytest":
            return "use `pytest --miscast`" if name == "run" else f"use `miscast {name} -m pytest`"

        with suppress(OSError), open(found := shutil.which(program.target) or "", "rb") as file:
            if b"python" in file.read(200):
                return f"give the path of `{target}`: `{command([name, *ours], replace(program, target=found))}`"
    return None


def for_late_option(name: str, ours: Sequence[str], program: Program, known: Collection[str]) -> str | None:
    """A notice, for an option of ours that follows the script and so goes to the program."""
    flags = [word.partition("=")[0] for word in program.arguments]
    flag = next((flag for flag in flags if flag in _ONLY_OURS and flag in known and flag not in ours), None)
    if flag is None or program.is_module:
        return None
    with suppress(OSError), open(program.target, "rb") as file:
        if re.search(flag[2:].replace("-", "[-_]").encode() + rb"\b(?!\()", file.read()):
            return None
    value = _ONLY_OURS[flag]
    rest = replace(program, arguments=program.arguments[2 if value else 1 :])
    right = command([name, *ours, flag, *([value] if value else [])], rest)
    return f"{flag} follows the script, so it goes to your program. To give it to miscast: `{right}`"


def _program_in(words: Sequence[str]) -> Program:
    for index, word in enumerate(words):
        if word == "-m" and words[index + 1 :]:
            return Program(words[index + 1], tuple(words[index + 2 :]), is_module=True)
        if word.endswith((".py", ".ipynb")):
            return Program(word, tuple(words[index + 1 :]))
    return Program("SCRIPT")
