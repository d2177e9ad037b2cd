"""The keeper's answer to each call that waits at the gate, and what the report says of it."""

import _thread
import errno
import posix
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from miscast.model.findings import Unchecked
from miscast.runtime.records.events import Cut, Disconnected
from miscast.runtime.records.journal import Journal
from miscast.runtime.trial.gate.callers import Caller
from miscast.runtime.trial.gate.files import Files
from miscast.runtime.trial.gate.held import ACCEPTING, BINDING, METADATA, OUTPUTS
from miscast.runtime.trial.gate.seccomp import Call, Listener
from miscast.runtime.trial.gate.waiting import Waiting
from miscast.runtime.trial.terms import load_terms
from miscast.runtime.uploads.refusal import refused_connection

if TYPE_CHECKING:
    from miscast.runtime.trial.gate.network import Network
    from miscast.runtime.trial.gate.screening import Screening
    from miscast.runtime.trial.gate.visitors import Visitors

_MOST_LINES = 20  # of each kind, since `chmod -R` may name every file of a dataset


class Answers:
    def __init__(self, folder: str, listener: Listener, stop: Callable[[], None]) -> None:
        self._folder, self._listener, self._journal = folder, listener, Journal(folder)
        self._files, self._waiting = Files(load_terms(folder), partial(self._unchecked, Files)), Waiting(folder)
        self._stop = stop
        self._told: dict[type, set[str]] = defaultdict(set)
        self._refusals: dict[tuple[str, str], str] = {}

    def give(self, call: Call) -> None:
        caller, error = Caller(call.thread), 0
        try:
            if call.name in METADATA:
                error = self._files.judge_metadata(call, caller)
            elif call.name in ACCEPTING:
                self._visitors.answer(call, caller)
                return
            elif call.name not in OUTPUTS:
                error = self._network.judge(call, caller)
                if call.name == "connect" and not error:
                    self._screening.expect(call, caller)
            elif path := self._files.real_output(call, caller):
                _thread.start_new_thread(self._redirect, (call, path))
                return
        except Exception as failure:  # its arguments are invalid, or it has gone, or it hides its memory
            error = 0 if call.name in (*BINDING, *OUTPUTS) else errno.EACCES
            if call.name in ACCEPTING and isinstance(failure, FileNotFoundError):
                error = errno.EBADF
            elif error and not isinstance(failure, FileNotFoundError | ProcessLookupError):
                self._unchecked(Caller, f"the trial could not look into a call of `{call.name}`, and so refused it")
        self._listener.answer(call, error)

    @cached_property
    def _network(self) -> "Network":
        from miscast.runtime.trial.gate.network import Network

        return Network(self._folder, self._on_refused_connection, self._on_precaution)

    @cached_property
    def _visitors(self) -> "Visitors":
        from miscast.runtime.trial.gate.visitors import Visitors

        return Visitors(self._listener, self._network.peers, self._on_visitor, self._screening)

    @cached_property
    def _screening(self) -> "Screening":
        from miscast.runtime.trial.gate.screening import Screening

        return Screening(self._listener, self._network.peers, self._on_waiting_stranger)

    def _redirect(self, call: Call, path: str) -> None:
        flags, mode = (word & 0x7FFFFFFF for word in call.arguments[2 if call.name == "openat" else 1 :][:2])
        descriptor, error = None, 0
        with suppress(Exception):
            try:
                descriptor = self._files.open_in_shadow(path, flags, mode)
            except OSError as failure:
                error = failure.errno or 0
        if descriptor is None:
            self._listener.answer(call, error)
        else:
            self._listener.answer_with(call, descriptor, flags)
            posix.close(descriptor)

    def _on_refused_connection(self, peer: str, thread: int, client: str | None) -> None:
        line = None
        if client:  # which tries each address of a host
            line = self._refusals.setdefault((client, peer.rpartition(":")[2]), refused_connection(peer, client))
            self._unchecked(Disconnected, line)
        self._journal.note(Disconnected(line))
        if self._waiting.is_in_vain(peer, thread):
            self._end(
                f"The program only kept trying to reach {peer}, so it was stopped. `--allow-uploads` lets it out."
            )

    def _on_precaution(self, peer: str, client: str | None) -> None:
        """It is listed only if the program fails of it, since resolvers such as gRPC's do this to rank addresses."""
        self._journal.note(Disconnected(refused_connection(peer, client) if client else None))

    def _on_visitor(self, line: str) -> None:
        self._unchecked(Listener, line)
        self._journal.note(Disconnected(line))

    def _on_waiting_stranger(self, place: str) -> None:
        self._on_visitor(f"a connection from outside the trial was kept from its {place}; `--allow-uploads` lets it in")
        self._end("The program was stopped, since on this system its server cannot get past a client from outside.")

    def _end(self, told: str) -> None:
        self._journal.add(Cut("--timeout", stopped=True, told=told))
        self._stop()

    def _unchecked(self, kind: type, message: str) -> None:
        if len(self._told[kind]) < _MOST_LINES:
            self._told[kind].add(message)
            self._journal.add(Unchecked(message))
