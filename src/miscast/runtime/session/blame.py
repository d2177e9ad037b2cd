"""Tells the program's own errors from those that we caused, by a limit or by refusing something."""

import opcode
import re
import sys
from collections.abc import Collection, Iterator
from io import BytesIO

from miscast.model.stand_ins import STAND_INS
from miscast.runtime.interpreter import tracebacks
from miscast.runtime.records.events import Failure

_BEFORE_A_NEW_ERROR = "During handling of the above exception, another exception occurred:"
_OF_ANOTHER_PROCESS = frozenset(
    {"BrokenProcessPool", "CalledProcessError", "ChildFailedError", "ProcessExitedException", "SignalException"}
    | {"BrokenPipeError", "DistNetworkError", "SIGTERMException"}
)
_OF_THE_HOSTS_MEMORY = r"DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc"
_OF_A_LOST_PEER = r"Connection (closed|reset) by peer|DataLoader worker \(pid.*(exited unexpectedly|signal: Terminated)"


def excuse_for(error: BaseException, excused_texts: Collection[str]) -> str | None:
    """The text of the excused error that this one is, or wraps, or is a copy of from another process."""
    for link in _wrapped(error):
        # A copy may quote a whole traceback, of which only the last error is the one that was raised.
        text = tracebacks.text_of(link).rpartition(_BEFORE_A_NEW_ERROR)[2]
        for excused in excused_texts:
            if excused in (text or type(link).__name__):
                return excused
    return None


def passed_on_by(stop: SystemExit) -> BaseException | None:
    """The error that an exit raises again in other words, as `sys.exit(f"failed: {error}")` does."""
    code: object = stop.code
    if named := stop.__cause__ or (code if isinstance(code, BaseException) else None):
        return named
    error = stop.__context__
    if error is None or error.__traceback__ is None:
        return None
    is_quoted = isinstance(code, str) and any(
        text and text in code for text in (tracebacks.text_of(error), repr(error))
    )
    # Command-line frameworks and `torch.multiprocessing.spawn` catch an error and exit. The user did not.
    return error if is_quoted or not tracebacks.is_users(error.__traceback__) else None


def is_passed_on_by_libraries(inner: BaseException, error: BaseException) -> bool:
    """Whether `error` is `inner`, or only what libraries raised in its place. The user's own words are to be shown."""
    for link in _wrapped(error):
        if link is inner:
            return True
        if any(map(tracebacks.is_users, tracebacks.entries(link.__traceback__)[-1:])):
            break
    return False


def rule_by_wording(error: BaseException) -> str | None:
    """No evidence is gathered for an error that its handler drops, so only the words are left."""
    from miscast.explain.inferred import infer
    from miscast.messages.logs import read_log

    text = f"{type(error).__name__}: {tracebacks.text_of(error)}"
    findings = map(infer, read_log(BytesIO(text.encode(errors="replace"))).mismatches)
    return next((finding.rule for finding in findings if finding), None)


def failure_of(error: BaseException) -> Failure:
    text = tracebacks.text_of(error)
    is_secondhand = type(error).__name__ in _OF_ANOTHER_PROCESS or bool(re.search(_OF_A_LOST_PEER, text))
    location = next(iter(tracebacks.user_stack(error)), None)
    package = error.name if isinstance(error, ModuleNotFoundError) else None
    missing = (package, sys.executable) if package and package.isidentifier() else None
    lacked_memory = isinstance(error, MemoryError) or bool(re.search(_OF_THE_HOSTS_MEMORY, text))
    return Failure(location, frozenset(numbers_in(text)), is_secondhand, missing, lacked_memory, stand_in_for(error))


def signal_behind(error: BaseException) -> int | None:
    """torchrun answers a signal with an exception."""
    number = getattr(error, "sigval", None) if type(error).__name__ == "SignalException" else None
    return int(number) if isinstance(number, int) else None


def stand_in_for(error: BaseException) -> str | None:
    """The stand-in that would serve a failed import."""
    text = tracebacks.text_of(error) if isinstance(error, ImportError) else ""
    return next((name for name, each in STAND_INS.items() if re.search(each.asked_for, text)), None)


def numbers_in(text: str) -> set[int]:
    last_line = text.strip().rpartition("\n")[2]  # what precedes it may be a traceback, with line numbers
    return {int(digits) for digits in re.findall(r"(?<![\w.])\d{1,15}(?!\d)|(?<=\dx)\d{1,15}(?!\d)", last_line)}


def _wrapped(error: BaseException) -> Iterator[BaseException]:
    """The error and those that it only passes on, outermost first."""
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__ or (link.__context__ if _passes_on_its_context(link) else None)


def _passes_on_its_context(error: BaseException) -> bool:
    """A handler that raises in other words does. One that tries something else, and fails at it, does not."""
    trail, context = tracebacks.entries(error.__traceback__), error.__context__
    if not trail or context is None or context.__traceback__ is None:
        return False
    handler, last = context.__traceback__, trail[-1]
    if isinstance(error, SystemExit):
        return True
    if opcode.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] != "RAISE_VARARGS":
        return False
    frames = [entry.tb_frame for entry in trail]
    below = trail[frames.index(handler.tb_frame) :] if handler.tb_frame in frames else trail
    return last.tb_frame is handler.tb_frame or not any(map(tracebacks.is_users, below))
