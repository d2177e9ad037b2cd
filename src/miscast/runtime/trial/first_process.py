"""The program's first process in a trial. All that it finds goes to the run's folder."""

import os
import sys
from functools import partial

from miscast.model.findings import Unchecked
from miscast.runtime.interpreter.termination import last_word
from miscast.runtime.launch import debugger, launcher
from miscast.runtime.program import UsageError
from miscast.runtime.records.plan import TRIAL_VARIABLE, load_plan
from miscast.runtime.session import process
from miscast.runtime.trial import guard, holding
from miscast.runtime.trial.early_imports import Recorder
from miscast.runtime.trial.gate.handover import Handover
from miscast.runtime.trial.terms import load_terms


def main(folder: str, handover: Handover) -> int:
    plan, terms = load_plan(folder), load_terms(folder)
    os.environ.update(terms.environment, **{TRIAL_VARIABLE: folder})
    gaps = guard.raise_guard(terms, handover)
    holding.hold(folder)
    imports = Recorder(folder) if plan.settings.recorded_calls is not None else None  # under `fix`
    session = process.watch(plan)
    if imports:
        session.at_end(imports.save)
    for gap in gaps:
        session.journal.add(Unchecked(gap))
    if sys.platform == "darwin" and not terms.allow_uploads:  # as unchecked, it would fail every strict trial there
        session.disclose(guard.OPEN_NETWORK_ON_MACOS)
    try:
        with last_word(lambda number: session.settle(), program_has_run=False):  # flushes what the program has printed
            status = launcher.execute(plan.program, session, partial(debugger.enter, plan, session))
    except UsageError as error:
        print(f"miscast: error: {error}", file=sys.stderr)
        return 2
    session.settle()
    return launcher.exit_as(status)
