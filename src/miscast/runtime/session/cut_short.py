"""Tells what an uncaught error has to do with a pass which a limit had cut, and excuses one that came of it."""

import ast
import re

from miscast.model.shortfalls import Shortfall
from miscast.runtime.records.events import Cut, Failure
from miscast.runtime.session.host import Session
from miscast.source.frames import Frame, traceback_frames
from miscast.source.positions import span_of
from miscast.source.unfilled import unfilled


def excuse_if_unfilled(session: Session, error: BaseException) -> None:
    if (frame := _users_frame(error)) is None or session.faults.rule_of(error):
        return
    cut = {(span.file, span.line) for span in map(span_of, session.cut_at)}
    for name, loop in unfilled(frame, error):
        if (loop.span.file, loop.span.line) in cut:
            session.excuse(error, f"`{name}` has no value, since --max-batches ended the loop that sets it")
            return


def excuse_if_sizes_tell(session: Session, error: BaseException, failure: Failure) -> bool:
    """For `check`, whose user never asked for the limit."""
    events = (entry.event for entry in session.whole_run.journal.entries())
    for shortfall in (event.shortfall for event in events if isinstance(event, Cut) and event.shortfall):
        if shortfall.is_shown_by(failure.sizes) or _counts_the_rows(shortfall, error, failure):
            why = "on sizes that look like those of a pass that --max-batches had cut"
        elif shortfall.is_outlasted and _is_past_the_length(shortfall, error):
            why = "where a pass went on beyond the length that --max-batches had given its loader"
        else:
            continue
        session.excuse(error, f"this raised {type(error).__name__} {why}")
        return True
    return False


def _users_frame(error: BaseException) -> Frame | None:
    return next((each for each in traceback_frames(error.__traceback__) if each.is_users), None)


def _counts_the_rows(shortfall: Shortfall, error: BaseException, failure: Failure) -> bool:
    """As the only number, or as all that there was to reshape. Elsewhere it may be a layer's width."""
    is_reshaped = re.search(rf"(input|array) of size {shortfall.rows}\b", str(error))
    is_counted = failure.sizes == {shortfall.rows} and isinstance(error, AssertionError | ValueError)
    return shortfall.batches > 1 and bool(is_reshaped or is_counted)


def _is_past_the_length(shortfall: Shortfall, error: BaseException) -> bool:
    """A table with a place for each batch of some passes has run out."""
    frame = _users_frame(error)
    if not (isinstance(error, IndexError) and frame and frame.code and isinstance(frame.code.node, ast.Subscript)):
        return False
    place = frame.code.node.slice
    indices = map(frame.look_up, filter(_is_a_variable, place.elts if isinstance(place, ast.Tuple) else [place]))
    return any(type(index) is int and index > 0 and index % shortfall.batches == 0 for index in indices)


def _is_a_variable(node: ast.AST) -> bool:
    return isinstance(node, ast.Name | ast.Attribute)
