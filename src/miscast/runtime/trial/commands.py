"""The programs that a trial starts. Python joins the trial, and any other is led into the shadow."""

import os
import posix
import re
import shutil
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from miscast.runtime.interpreter import tracebacks
from miscast.runtime.interpreter.hooks import arguments_of, wrap_on_import, wrap_present
from miscast.runtime.records import marks
from miscast.runtime.records.plan import TRIAL_VARIABLE, VARIABLE
from miscast.runtime.session import uncaught
from miscast.runtime.session.child_endings import starter, words_of
from miscast.runtime.shadow.command_paths import Preparation
from miscast.runtime.shadow.shell_words import line_index, programs_of
from miscast.runtime.shadow.tree import Shadow
from miscast.runtime.trial import messengers, refusals
from miscast.runtime.trial.terms import Terms
from miscast.runtime.uploads import passes

Function = Callable[..., Any]
_NOT_FOUND = 127
# Where the kernel cannot take the network away, a proxy that nobody runs stops the programs that honour one.
_NO_PROXY = {**dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), "http://127.0.0.1:9"), "no_proxy": ""}
_ADDRESS = re.compile(r"(?<!file)://")
_NETWORK_COMMANDS = re.compile(r"(aws|az|azcopy|curl|gcloud|gsutil|rclone|wget|git (clone|fetch|pull|push)) ")


class _Start(NamedTuple):
    words: list[str]
    folder: str | None
    environment: dict[str, str]
    is_offline: bool = False
    name: str | None = None  # of a program that is not Python, if the user's own code starts it
    is_remote: bool = False


class Commands:
    def __init__(self, terms: Callable[[], Terms], shadow: Callable[[], Shadow]) -> None:
        self._terms, self._shadow = terms, shadow
        self._busy = threading.local()  # `subprocess` may itself call `os.posix_spawn`
        self._inherited = dict(os.environ)
        self._failed: dict[tuple[str, ...], _Start] = {}

    def install(self) -> None:
        wrap_on_import("subprocess", "Popen.__init__", self._popen)
        wrap_on_import("subprocess", "Popen.wait Popen.poll", self._wait)
        wrap_present("system", self._system, os)
        wrap_present("execv", lambda execv, path, words: self._exec(posix.execve, path, words, os.environ), os)
        wrap_present("execve", self._exec, os)
        wrap_present("posix_spawn posix_spawnp", self._spawn, os)
        uncaught.before_judging.append(self._examine)

    def _popen(self, initialise: Function, popen: Any, /, *args: Any, **kwargs: Any) -> None:
        try:
            options = arguments_of(initialise, popen, *args, **kwargs)
            given = options["args"]
            if not isinstance(given, (str, bytes, os.PathLike)):
                given = options["args"] = list(given)
            words = words_of(given)
            if options.pop("shell", False):
                words = [os.fsdecode(options.get("executable") or "/bin/sh"), "-c", *words]
        except TypeError:
            words = []
        if not words:  # Popen has its own words for what is wrong
            initialise(popen, *args, **kwargs)
            return
        if (cwd := options.get("cwd")) is not None:
            os.stat(cwd)  # raises as Popen would
        start = self._prepare(words, cwd, options.get("env"))
        del options["self"]
        options.update(args=start.words, cwd=start.folder, env=start.environment)
        self._run(partial(initialise, popen, **options))
        popen.args, popen._miscast_start = given, start

    def _wait(self, wait: Function, popen: Any, *args: Any, **kwargs: Any) -> Any:
        status = wait(popen, *args, **kwargs)
        start = None if status is None else vars(popen).pop("_miscast_start", None)
        if start and status > 0 and status != _NOT_FOUND and start.name:
            self._failed[tuple(words_of(popen.args))] = start
            if not start.is_remote:
                refusals.unchecked(self._failure(start))
        return status

    def _system(self, system: Function, command: Any) -> int:
        import subprocess

        status = subprocess.call(command, shell=True, close_fds=False)
        return -status if status < 0 else status << 8

    def _exec(self, execve: Function, path: Any, argv: Any, env: Mapping[Any, Any]) -> None:
        if isinstance(path, int) or not os.path.isfile(path):  # `execvp` tries each folder of the PATH
            execve(path, argv, env)
        start = self._prepare(words_of([path, *argv[1:]]), None, env)
        if start.folder:
            posix.chdir(start.folder)
        execve(start.words[0], [argv[0], *start.words[1:]], start.environment)

    def _spawn(self, spawn: Function, path: Any, argv: Any, env: Mapping[Any, Any] | None, **options: Any) -> Any:
        if getattr(self._busy, "is_starting", False):
            return spawn(path, argv, env, **options)
        start = self._prepare(words_of([path, *argv[1:]]), None, env)
        return self._run(partial(spawn, start.words[0], [argv[0], *start.words[1:]], start.environment, **options))

    def _prepare(self, words: list[str], cwd: Any, env: Mapping[Any, Any] | None) -> _Start:
        terms, shadow = self._terms(), self._shadow()
        given = os.environ if env is None else dict(zip(words_of(env), words_of(env.values()), strict=True))
        ours = {**terms.environment, VARIABLE: os.environ.get(VARIABLE, terms.folder), TRIAL_VARIABLE: terms.folder}
        environment = {**ours, **given}
        folder = os.path.abspath(os.curdir if cwd is None else os.fsdecode(cwd))
        is_python = partial(_is_our_python, folder=folder, search_path=environment.get("PATH"))
        commands = programs_of(words)
        others = [command for command in commands if not is_python(command) and command[0] not in ("cd", "tee")]
        if not others and line_index(words) is None:
            return _Start(words, shadow.enter(folder), environment)
        # Libraries run `git`, `ldconfig` and `nvidia-smi` for themselves, and expect them to fail.
        name = os.path.basename(others[0][0]) if others and starter() else None
        preparation = Preparation(shadow, folder, is_python)
        if preparation.stays_outside(words):
            start = _Start(words, shadow.unshadowed(folder), environment)
        else:
            prepared = preparation.command(words)
            if name:
                preparation.copy_small_files(others)
                own = {key: value for key, value in given.items() if self._inherited.get(key) != value}
                environment |= {key: preparation.variable(value) for key, value in own.items() if key != "PWD"}
            may_use_files = bool(name) or any(not word.startswith("-") for word in words[1:])
            start = _Start(prepared, shadow.enter(folder, insist=may_use_files), environment)
        if not others:
            return start
        if terms.allow_uploads:
            return start._replace(name=name)
        if not marks.has(terms.folder, marks.GATE):
            environment |= {**_NO_PROXY, **{key.upper(): value for key, value in _NO_PROXY.items()}}
        start = start._replace(words=messengers.withheld(start.words, environment, terms.folder))
        start = start._replace(is_offline=True, name=name, is_remote=any(map(_needs_network, others)))
        if start.is_remote and name:
            start.environment[passes.IS_REPORTED] = "1"
            refusals.unchecked(self._failure(start))
        return start

    def _run(self, launch: Callable[[], Any]) -> Any:
        self._busy.is_starting = True
        try:
            return launch()
        finally:
            self._busy.is_starting = False

    def _failure(self, start: _Start) -> str:
        if start.is_remote:
            is_cut_off = marks.has(self._terms().folder, marks.GATE) or start.name in messengers.NAMES
            held = "had no network" if is_cut_off else "was given a dead proxy, which it may have ignored"
            return f"`{start.name}` {held}, since a trial cannot tell what it would send; --allow-uploads lets it out"
        limits = "has no network and cannot" if start.is_offline else "cannot"
        return (
            f"`{start.name}` failed, perhaps because in a trial a program that is not Python {limits} change real files"
        )

    def _examine(self, error: BaseException) -> None:
        for link in tracebacks.chain(error):
            with suppress(TypeError):
                start = self._failed.get(tuple(words_of(getattr(link, "cmd", None))))
                if start and start.is_remote:
                    refusals.excuse(link, self._failure(start))


def _needs_network(words: list[str]) -> bool:
    name = os.path.basename(words[0])
    line = " ".join([name, *words[1:], ""])
    return name in messengers.NAMES or bool(
        _NETWORK_COMMANDS.match(line) or (words[0] != "echo" and _ADDRESS.search(line))
    )


def _is_our_python(words: list[str], folder: str, search_path: str | None) -> bool:
    """Whether it will read `miscast.pth`: this interpreter, or a script for it, such as `torchrun`."""
    path = os.path.join(folder, words[0]) if "/" in words[0] else shutil.which(words[0], path=search_path)
    if not (path and os.path.isfile(path)):
        return False
    here = os.path.dirname(sys.executable)
    if os.path.samefile(path, sys.executable) and os.path.samefile(os.path.dirname(path), here):
        return "-S" not in words[1:3]
    with suppress(OSError), open(path, "rb") as file:
        head = os.fsdecode(file.read(300))
        # pip writes the interpreter on the second line when its path is too long for the first.
        if named := re.match(r"#!(?:/bin/sh\n'''exec' \"?|\S*/env +| *)([^\s\"]*python[\d.]*)\b", head):
            return _is_our_python([named[1]], folder, search_path)
    return False
