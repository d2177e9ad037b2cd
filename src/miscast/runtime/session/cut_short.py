"""Excuses an uncaught error that came of a pass which a limit had cut."""

from miscast.runtime.records.events import Cut, Failure
from miscast.runtime.session.host import Session
from miscast.source.frames import traceback_frames
from miscast.source.positions import span_of
from miscast.source.unfilled import unfilled

_OF_A_MISSING_VALUE = (ArithmeticError, AttributeError, LookupError, NameError, TypeError, ValueError)


def excuse_if_unfilled(session: Session, error: BaseException) -> None:
    frame = next((each for each in traceback_frames(error.__traceback__) if each.is_users), None)
    if frame is None or not isinstance(error, _OF_A_MISSING_VALUE) or session.faults.rule_of(error):
        return
    cut = {(span.file, span.line) for span in map(span_of, session.cut_at)}
    for name, loop in unfilled(frame, is_unbound=isinstance(error, NameError)):
        if (loop.span.file, loop.span.line) in cut:
            session.excuse(error, f"`{name}` has no value, since --max-batches ended the loop that sets it")
            return


def excuse_if_sizes_tell(session: Session, error: BaseException, failure: Failure) -> bool:
    """For `check`, whose user never asked for the limit."""
    cuts = (entry.event for entry in session.whole_run.journal.entries() if isinstance(entry.event, Cut))
    if any(cut.shortfall and cut.shortfall.explains(failure.sizes) for cut in cuts):
        told = f"this raised {type(error).__name__} on sizes that look like those of a pass that --max-batches had cut"
        session.excuse(error, told)
        return True
    return False
