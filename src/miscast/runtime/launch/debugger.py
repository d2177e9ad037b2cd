"""`--pdb`: the diagnosis, and then the debugger in the user's frame."""

import os
import pickle
import sys
from contextlib import suppress

from miscast.model.findings import Finding
from miscast.runtime.interpreter import exits, tracebacks
from miscast.runtime.interpreter.imports import own_imports
from miscast.runtime.records.plan import Plan
from miscast.runtime.session.host import Session

_SHOWN = "shown"


def enter(plan: Plan, session: Session, error: BaseException) -> None:
    if not (plan.debug and (traceback := tracebacks.down_to_user(error))):
        return
    with own_imports():
        import pdb

        from miscast.report import styled, text_format

        errors = [finding for finding in session.report().findings if finding.severity == "error"]
        exits.flush_streams()
        with suppress(OSError):
            lines = [line for finding in errors for line in [*text_format.render_finding(finding, plan.start), []]]
            styled.write(lines, exits.usable_stderr(sys.__stderr__, None))
            with open(os.path.join(plan.folder, _SHOWN), "wb") as file:
                pickle.dump(errors, file)
    with suppress(SystemExit, KeyboardInterrupt):
        pdb.post_mortem(traceback)


def has_opened(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, _SHOWN))


def shown(folder: str) -> list[Finding]:
    """The findings that the user has already seen."""
    try:
        with open(os.path.join(folder, _SHOWN), "rb") as file:
            findings: list[Finding] = pickle.load(file)
    except (OSError, EOFError, pickle.UnpicklingError):
        return []
    return findings
