"""Puts one Python process under the terms of its trial."""

import os
import posix
import sys
from contextlib import suppress
from functools import partial

from miscast.runtime import uploads
from miscast.runtime.session import uncaught
from miscast.runtime.shadow import importing, replacing
from miscast.runtime.shadow.calls import Calls
from miscast.runtime.shadow.natives import Natives
from miscast.runtime.shadow.tree import Shadow
from miscast.runtime.trial import refusals
from miscast.runtime.trial.commands import Commands
from miscast.runtime.trial.terms import Terms, load_terms


class _Held:
    def __init__(self, terms: Terms) -> None:
        self.terms, self.calls = terms, Calls(terms.shadow())
        self.withholds_uploads = False

    def install(self) -> None:
        replacing.install(self.calls)
        importing.install(self.shadow)
        Natives(self.shadow, self._on_remote_write).install()
        Commands(lambda: self.terms, self.shadow).install()
        uncaught.before_judging.append(lambda error: refusals.examine(self.shadow(), error))
        os.register_at_fork(after_in_child=lambda: self.shadow().ledger.continue_in_fork())

    def shadow(self) -> Shadow:
        return self.calls.shadow

    def _on_remote_write(self, address: str) -> None:
        if not self.terms.allow_uploads:
            uploads.refuse_remote_write(address)


_held: _Held | None = None


def hold(folder: str) -> None:
    global _held
    terms = load_terms(folder)
    sys.dont_write_bytecode = True
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["tempdir"] = None  # it would go on using the one from before the trial
    here = None
    with suppress(OSError):  # the current folder may be gone
        here = os.getcwd()
    if _held is None:
        _held = _Held(terms)
        _held.install()
    else:  # a trial inside a trial, whose guards add up
        _held.terms, _held.calls.shadow = terms, terms.shadow()
    if not (terms.allow_uploads or _held.withholds_uploads):
        _held.withholds_uploads = True
        uploads.install(terms.folder, refusals.excuse)
    _held.shadow().on_no_room = refusals.excuse_lack_of_room
    _held.shadow().before_real_write = partial(refusals.keep_dry_run_out_of, terms.caches)
    with suppress(OSError):
        posix.chdir(_held.shadow().enter(here or os.curdir))
