"""Tells what an uncaught error has to do with a pass which a limit had cut, and excuses one that came of it."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress

from miscast.model.shortfalls import Shortfall
from miscast.runtime.records.events import Cut, Failure, LastBatch, last_batch_behind
from miscast.runtime.session.blame import numbers_in
from miscast.runtime.session.host import Session
from miscast.source.frames import Frame, traceback_frames
from miscast.source.plain_passes import depends_on_place
from miscast.source.positions import span_of
from miscast.source.unfilled import unfilled

_OF_SIZES = (None, "shape-mismatch", "operation-failed", "out-of-range")
# What metrics and estimators say of data that lacks a class, or has too few rows.
_OF_A_SMALL_SAMPLE = (
    r"only (one|1) (class|label)|no (positive|negative)(ly)? (label|sample)|at least (2|two) classes|least populated"
    r"|number of classes.*(target_names|columns)|different number of classes|(<=?|less than|greater than).* n_samples"
    r"|n_samples=\d+ should be|min\(n_samples|selected index k out of range"
)


def excuse_if_unfilled(session: Session, error: BaseException) -> None:
    if (frame := _users_frame(error)) is None or session.faults.rule_of(error):
        return
    cut = {(span.file, span.line) for span in map(span_of, session.cut_at)}
    for name, loop in unfilled(frame, error):
        if (loop.span.file, loop.span.line) in cut:
            session.excuse(error, f"`{name}` has no value, perhaps since --max-batches ended the loop that sets it")
            return


def excuse_if_out_of_place(session: Session, error: BaseException) -> None:
    """A smaller last batch stands early in its pass, and so may meet what only full batches meet in a whole one."""
    entries, sizes = session.whole_run.journal.entries(), numbers_in(str(error))
    lasts = [entry.event for entry in entries if isinstance(entry.event, LastBatch)]
    if not lasts or session.faults.rule_of(error) not in _OF_SIZES:
        return
    users = [each for each in traceback_frames(error.__traceback__) if each.is_users]
    last = last_batch_behind(entries, sizes)
    is_misplaced = last and last.loop and depends_on_place(users, last.loop)
    if is_misplaced or _differ_by_pass(lasts, sizes, session.settings.max_batches or 0):
        why = "perhaps only because the smaller batch that ends a whole pass came early, in one that --max-batches cut"
        session.excuse(error, f"this raised {type(error).__name__}, {why}")


def _differ_by_pass(lasts: list[LastBatch], sizes: set[int], batches: int) -> bool:
    """One pass got its smaller batch and another did not, and these are the rows of those batches or those passes."""
    given, withheld = ([each for each in lasts if each.is_given is wanted] for wanted in (True, False))
    full = {each.full_rows for each in withheld}
    return any(
        {rows, of} <= sizes or {rows + of * (batches - 1), of * batches} <= sizes
        for rows, of, *_ in given
        if of in full
    )


def excuse_if_sizes_tell(session: Session, error: BaseException, failure: Failure) -> bool:
    """For `check`, whose user never asked for the limit."""
    events = (entry.event for entry in sorted(session.whole_run.journal.entries(), key=lambda each: -each.last_ns))
    for shortfall in (event.shortfall for event in events if isinstance(event, Cut) and event.shortfall):
        if shortfall.is_shown_by(failure.sizes) or _counts_the_rows(shortfall, error, failure):
            _, rows, _, all_rows, _ = shortfall
            extent = f" from {all_rows} rows to {rows}" if rows and all_rows else ""
            why = f"on sizes that look like those of a pass that --max-batches had cut{extent}"
        elif not shortfall.is_outlasted and re.search(_OF_A_SMALL_SAMPLE, str(error), re.IGNORECASE):
            why = "for too few rows or classes, which a pass that --max-batches had cut may have lacked"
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
    """As all that there was to index or reshape, or in the program's own check. Else it may be a layer's width."""
    if shortfall.batches == 1 or not shortfall.rows:
        return False
    if indexed := re.search(rf"index (\d+) is out of bounds .* size {shortfall.rows}\b", str(error)):
        return int(indexed[1]) < (shortfall.all_rows or 0)
    if reshaped := re.search(r"(?:input|array) of size (\d+)", str(error)):
        width, rest = divmod(int(reshaped[1]), shortfall.rows)
        return not rest and (width == 1 or shortfall.all_rows in failure.sizes)
    frame = _users_frame(error)
    return frame is not None and frame.is_at_a_check and shortfall.rows in {*failure.sizes, *_counts_checked(frame)}


def _counts_checked(frame: Frame) -> Iterator[int]:
    """The numbers, and the lengths of the collections, that a failed `assert` or the `if` around a `raise` reads."""
    check = frame.code and frame.code.statement
    check = check and (check if isinstance(check.node, ast.Assert) else check.enclosing(ast.If))
    for node in ast.walk(check.node.test) if check else ():  # type: ignore[attr-defined]
        value = frame.look_up(node) if _is_a_variable(node) else None
        if type(value) is int:
            yield value
        elif type(value) in (list, tuple, dict) or hasattr(type(value), "__array__"):
            with suppress(TypeError):  # a scalar has none
                yield len(value)  # type: ignore[arg-type]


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
