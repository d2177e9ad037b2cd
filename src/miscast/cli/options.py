"""The command line."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from miscast import __version__
from miscast.cli import hints
from miscast.model.cards import CARDS
from miscast.model.names import nearest
from miscast.model.settings import FORMATS, Settings
from miscast.runtime import project
from miscast.runtime.program import Program, UsageError

_PROGRAM = "(SCRIPT | NOTEBOOK | -m MODULE) [ARGS...]"
_CHECK = {"check": True, "dry": True, "keep-going": True, "default-steps": 3, "max-batches": 3}


@dataclass(frozen=True)
class Options:
    command: str
    program: Program
    settings: Settings
    format: str
    output: str | None
    report: str | None
    memory_snapshot: str | None
    strict: bool
    pdb: bool
    write: bool
    unsafe: bool
    keep_outputs: str | None  # an absolute path
    notice: str | None  # about the command line, to be shown before the program starts

    @property
    def is_trial(self) -> bool:
        return self.command != "run" or bool(self.settings.dry or self.settings.keep_going or self.settings.limits)


@dataclass(frozen=True)
class ReadOptions:
    """Of `explain` and `inspect`, which run nothing."""

    command: str
    inputs: list[str]
    format: str
    output: str | None
    report: str | None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def parse(arguments: Sequence[str]) -> Options | ReadOptions:
    parser, commands = _build()
    name = arguments[0] if arguments else ""
    if name not in commands:
        choices = f" (choose from {', '.join(commands)})"
        if name and (meant := hints.for_missing_command(arguments)):
            raise UsageError(f"{name.partition('=')[0][:40]!r} is not a command: use `{meant}`")
        if name == "help":
            parser.parse_args(["--help"])
        if name and not name.startswith("-"):
            raise UsageError(f"unknown command {name!r}{nearest(name, commands) or choices}")
        parser.parse_args(arguments)
        raise UsageError(f"a command is required{choices}")
    if name in ("explain", "inspect"):
        values = commands[name].parse_intermixed_args(arguments[1:])
        inputs = [" ".join(values.inputs) or "-"] if name == "explain" else values.inputs
        if inputs[0].endswith((".py", ".ipynb")) and os.path.isfile(inputs[0]):
            raise UsageError(f"that is a program: use `{hints.command(['run'], Program(inputs[0]))}`")
        return ReadOptions(name, inputs, values.format, values.output, values.report)
    ours, program = _split(commands[name], arguments[1:])
    values = commands[name].parse_args(ours)
    if program is None:
        raise UsageError(f"nothing to {name}: give a script, or -m and a module")
    if complaint := hints.for_wrong_program(name, ours, program):
        raise UsageError(complaint)
    if values.pdb and values.keep_going:
        raise UsageError("--pdb stops at the first error, so it cannot be used with --keep-going")
    if values.no_track and (values.keep_going or values.max_batches or values.max_steps):
        raise UsageError(
            "--no-track hooks nothing, so it cannot be used with --keep-going, --max-batches or --max-steps"
        )
    if values.no_track and (values.dry or values.card or values.memory or values.memory_snapshot):
        raise UsageError("--no-track hooks nothing, so it cannot be used with --dry, --card or --memory")
    chosen = _choices(name, values, program)
    flags = {flag: getattr(values, flag) for flag in ("output", "report", "memory_snapshot", "pdb", "write", "unsafe")}
    flags["keep_outputs"] = _new_folder(values.keep_outputs)
    flags["notice"] = hints.for_late_option(name, ours, program, commands[name]._option_string_actions)
    options = Options(name, program, chosen.settings, format=chosen.format, strict=chosen.strict, **flags)
    if options.keep_outputs and not options.is_trial:
        raise UsageError(
            "--keep-outputs is for a trial, and without a limit or --keep-going the files are written for real"
        )
    if options.keep_outputs and options.settings.dry:
        notice = "--keep-outputs keeps nothing of a dry run, whose files hold made-up values. Add --no-dry to keep them"
        return replace(options, keep_outputs=None, notice=options.notice or notice)
    return options


def _new_folder(name: str | None) -> str | None:
    if name is None:
        return None
    path = parent = os.path.realpath(name)
    while not os.path.exists(parent):
        parent = os.path.dirname(parent)
    if not os.path.isdir(parent):
        problem = f"{parent!r} is a file"
    elif not os.access(parent, os.R_OK | os.W_OK):
        problem = "permission denied"
    elif parent == path and os.listdir(path):
        problem = "it is not empty"
    else:
        return path
    raise UsageError(f"cannot keep the outputs in {name!r}: {problem}. Name a new or empty folder")


def _choices(command: str, values: argparse.Namespace, program: Program) -> project.Choices:
    script = os.path.join(os.curdir, program.target)
    folders = [] if program.is_module else [script if os.path.isdir(script) else os.path.dirname(script)]
    table = {} if values.no_settings else project.find_table(*folders, os.curdir)
    if command == "check":
        table = _CHECK | table
    if values.pdb or values.no_track:
        table.pop("keep-going", None)
    if values.no_track:
        for key in ("max-batches", "max-steps", "default-steps", "dry", "card", "memory"):
            table.pop(key, None)
    flags = {name.replace("_", "-"): value for name, value in vars(values).items()}
    return project.choose({**flags, "track": not values.no_track}, table)


def _build() -> tuple[_Parser, dict[str, argparse.ArgumentParser]]:
    description = "Find, explain and fix dtype and device faults in deep learning programs, without a GPU."
    parser = _Parser(prog="miscast", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"miscast {__version__}")
    group = parser.add_subparsers(metavar="COMMAND")
    commands: dict[str, argparse.ArgumentParser] = {}
    for name, purpose in (
        ("check", "try a job at its real size for three steps: will it run on a GPU, and will it fit?"),
        ("run", "run a program unchanged, and explain its dtype and device faults"),
        ("fix", "print a patch for those faults, proven by running the patched program"),
    ):
        usage = f"miscast {name} [options] {_PROGRAM}"
        epilog = "Options come before the script. All that follows it is the program's."
        commands[name] = group.add_parser(
            name, help=purpose, description=purpose, usage=usage, epilog=epilog, allow_abbrev=False
        )
        commands[name].set_defaults(pdb=False, no_track=False, write=False, unsafe=False)
        _add_options(commands[name], name)
    for name, purpose, inputs, count in (
        ("explain", "show a rule's page, or diagnose a pasted error or a log", "RULE | FILE | TEXT", "*"),
        ("inspect", "show what a model folder, checkpoint, array file or saved dataset holds", "PATH", "+"),
    ):
        commands[name] = group.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        commands[name].add_argument("inputs", nargs=count, metavar=inputs)
        _add_output_options(commands[name], FORMATS if name == "explain" else ("text", "json"))
        commands[name].set_defaults(format="text")
    return parser, commands


def _add_options(parser: argparse.ArgumentParser, command: str) -> None:
    def switch(flag: str, text: str) -> None:
        parser.add_argument(flag, action="store_true", help=text)

    add = parser.add_argument
    if command == "fix":
        switch("--write", "apply the patch")
        switch("--unsafe", "also try edits that may change the program's meaning")
    devices = ("auto", "cuda", "mps", "off")
    add("--virtual", choices=devices, help="auto: real CUDA if there is one, else virtual CUDA")
    add("--gpus", type=_positive, metavar="N", help="number of virtual GPUs (default 1)")
    add("--stand-in", action="extend", type=_names, metavar="NAME", help="serve a CUDA-only package: flash-attn")
    add("--card", metavar="NAME", help=f"simulate this card, and count its memory: {', '.join(CARDS)}")
    add("--memory", metavar="SIZE", help="the card's usable memory, such as 12GiB; counts memory")
    add("--memory-snapshot", metavar="FILE", help="write the allocations for PyTorch's memory viewer")
    on, three = (" (default)", " (default 3)") if command == "check" else ("", "")
    add("--dry", action=argparse.BooleanOptionalAction, help=f"do not compute large tensors, and count memory{on}")
    going = argparse.SUPPRESS if command == "fix" else f"repair each mismatch in memory and go on{on}"
    add("--keep-going", action=argparse.BooleanOptionalAction, help=going)
    add("--max-batches", type=_positive, metavar="N", help=f"end every pass over a data loader after N batches{three}")
    add("--max-steps", type=_positive, metavar="N", help=f"stop the program after N optimizer steps{three}")
    add("--timeout", type=_positive, metavar="SECONDS", help="stop each run of the program after this long")
    add("--keep-outputs", metavar="FOLDER", help="keep what a trial wrote, in this new or empty folder")
    switch("--allow-uploads", "let a trial upload, and connect to any server")
    if command == "run":
        switch("--no-track", "on real devices: hook nothing, and explain only an uncaught error")
    if command != "fix":
        switch("--pdb", "open the debugger in your frame at the first error")
    add("--strict", action=argparse.BooleanOptionalAction, help="fail on warnings too, and on anything left unchecked")
    add("--ignore", action="extend", type=_names, metavar="RULES", help="turn off these rules, separated by commas")
    switch("--no-settings", "do not read [tool.miscast] in pyproject.toml")
    _add_output_options(parser, FORMATS)


def _add_output_options(parser: argparse.ArgumentParser, formats: Sequence[str]) -> None:
    add = parser.add_argument
    add("--format", choices=formats, help="the form of the diagnostics (default text)")
    add("--output", metavar="FILE", help="write the diagnostics there, not to the terminal")
    add("--report", metavar="FILE", help="also write the JSON report, even when it is empty")


def _split(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> tuple[Sequence[str], Program | None]:
    """Our options, and the program. argparse alone would take a `--` or a `--help` that is meant for the program."""
    actions = parser._option_string_actions
    index = 0
    while index < len(arguments):
        word, rest = arguments[index], tuple(arguments[index + 1 :])
        if word in ("-m", "--"):
            return arguments[:index], Program(rest[0], rest[1:], is_module=word == "-m") if rest else None
        if not word.startswith("-"):
            return arguments[:index], Program(word, rest)
        flag = word.partition("=")[0]
        if flag in ("--write", "--unsafe") and flag not in actions:
            raise UsageError(f"unknown option {flag!r}: it belongs to `miscast fix`")
        if flag not in actions:
            raise UsageError(f"unknown option {flag!r}{nearest(flag, actions)}")
        index += 2 if actions[flag].nargs != 0 and flag == word else 1
    return arguments, None


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _positive(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)
