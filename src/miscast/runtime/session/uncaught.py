"""What becomes of an error that ends a program, a thread, a test or a cell."""

import threading
from collections.abc import Callable
from functools import partial

from miscast.model.findings import Finding
from miscast.runtime.interpreter import tracebacks
from miscast.runtime.interpreter.imports import own_imports
from miscast.runtime.records.events import Excuse, GaveUp, Signalled
from miscast.runtime.session import blame
from miscast.runtime.session.host import Session

before_judging: list[Callable[[BaseException], None]] = []
"""Each sees an uncaught error first, and may excuse it."""


def take(session: Session, error: BaseException) -> bool:
    """Record the error and make it fit to print. Returns whether the findings explain it in full."""
    if not session.adapters.are_wanted:
        return False
    for look in before_judging:
        look(error)
    explained = not isinstance(error, KeyboardInterrupt) and conclude(session, error)
    for link in tracebacks.chain(error):
        if is_our_stop(link.__context__):  # a `finally` failed on the way out
            BaseException.__setattr__(link, "__context__", None)
    tracebacks.strip_our_frames(error)
    return explained


def is_our_stop(error: BaseException | None) -> bool:
    return isinstance(error, SystemExit) and tracebacks.came_from(error, Session.__module__)


def conclude(session: Session, error: BaseException) -> bool:
    """Record the error. Returns whether the report says all that its traceback would."""
    with session.guarded(), own_imports():
        for link in tracebacks.chain(error):
            if tracebacks.is_our_fault(link):
                session.internal_error(link)
                return False
        return all([_account_for(session, leaf) for leaf in _leaves(error)])  # noqa: C419 (all count)
    return False


def conclude_exit(session: Session, stop: SystemExit) -> None:
    """Judge the error behind a failing exit, unless the user's code caught it and kept it to itself."""
    if not stop.code:
        return
    with session.guarded(), own_imports():
        handled = stop.__context__
        if error := blame.passed_on_by(stop):
            conclude(session, error)
        elif handled and is_excused(session, stop):
            conclude(session, stop)
        elif isinstance(stop.code, str) and session.faults.confirm_if_held(stop):  # it quotes an error that was kept
            return
        elif handled and (rule := _rule_of(session, handled)):
            session.whole_run.journal.add(GaveUp(rule))


def is_excused(session: Session, error: BaseException) -> bool:
    return excuse_of(session, error) is not None


def excuse_of(session: Session, error: BaseException) -> str | None:
    """The words of the gap of ours behind an error that has been concluded, if that is all there is to it."""
    with session.guarded():
        texts = [_excuse_for(session, leaf) for leaf in _leaves(error)]
        return texts[0] if all(texts) else None
    return None


def _rule_of(session: Session, caught: BaseException) -> str | None:
    return session.faults.rule_of(caught) or (blame.rule_by_wording(caught) if session.adapters.installed else None)


def _excuse_for(session: Session, error: BaseException) -> str | None:
    events = (entry.event for entry in session.whole_run.journal.entries())
    return blame.excuse_for(error, {event.error_text for event in events if isinstance(event, Excuse)})


def _excuse_if_unserved(session: Session, error: BaseException) -> None:
    from miscast.runtime.session import stand_ins

    if part := stand_ins.unserved_part(error):
        session.excuse(error, f"the stand-in does not have `{part}`")


def _account_for(session: Session, error: BaseException) -> bool:
    from miscast.runtime.session import cut_short

    if session.cut_at and not _excuse_for(session, error):
        cut_short.excuse_if_unfilled(session, error)
    if session.settings.is_check and not _excuse_for(session, error):
        cut_short.excuse_if_out_of_place(session, error)
    if session.settings.stand_ins and not _excuse_for(session, error):
        _excuse_if_unserved(session, error)
    if text := _excuse_for(session, error):
        if threading.current_thread() is threading.main_thread():  # a program goes on without one of its threads
            session.whole_run.journal.add(Excuse(text, uncaught=True))
        return True
    for find in (session.faults.confirm_if_held, partial(_examine, session)):
        for link in tracebacks.chain(error):
            if finding := find(link):
                knows_the_cause = finding.kind != "other"
                return knows_the_cause and blame.is_passed_on_by_libraries(link, error)
    if _excuse_for(session, error):  # an adapter may know it for ours only once it has examined it
        return _account_for(session, error)
    if number := blame.signal_behind(error):
        session.whole_run.journal.add(Signalled(number))
    failure = blame.failure_of(error)
    may_be_ours = session.settings.is_check and not (number or failure.is_secondhand or failure.lacked_memory)
    if may_be_ours and cut_short.excuse_if_sizes_tell(session, error, failure) and _excuse_for(session, error):
        return _account_for(session, error)
    session.whole_run.journal.note(failure)
    return False


def _examine(session: Session, error: BaseException) -> Finding | None:
    if tracebacks.text_of(error) == session.faults.withheld:
        return None
    for adapter in session.adapters.installed:
        if (evidence := adapter.examine(error)) and (verdict := session.verdict_on(evidence)):
            session.faults.confirm(session.faults.raised(verdict.finding, error))
            return verdict.finding
    return None


def _leaves(error: BaseException) -> list[BaseException]:
    return [leaf for member in tracebacks.members(error) for leaf in _leaves(member)] or [error]
