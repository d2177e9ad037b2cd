"""What happens when an intercepted call raises. Everything that takes time to import waits for the first failure."""

from types import SimpleNamespace
from typing import Any

from miscast.frameworks.common import active, guard
from miscast.frameworks.pytorch.core.backend import Backend
from miscast.frameworks.pytorch.core.calls import UNREPAIRED, Args, Function, Handler, Kwargs
from miscast.frameworks.pytorch.virtual import gaps

MAX_REPAIRS_PER_CALL = 3
tally = SimpleNamespace(repairs=0)


def recover(backend: Backend, error: Exception, handler: Handler, func: Function, args: Args, kwargs: Kwargs) -> Any:
    """Report the failure. Returns the result of the repaired call, or `UNREPAIRED`, and then the caller re-raises."""
    if guard.state.busy or not (backend.virtual or active.host.settings.track):
        return UNREPAIRED
    if gaps.excuse_if_ours(backend.virtual, error):
        return UNREPAIRED
    call = None
    with guard.investigating():
        from miscast.frameworks.pytorch.diagnosis.repairs import FailedCall

        call = FailedCall(backend, handler, func, args, kwargs)
    try:
        for _ in range(MAX_REPAIRS_PER_CALL):
            is_repaired = False
            with guard.investigating():
                is_repaired = call is not None and call.submit(error)
            if call is None or not is_repaired:
                break
            tally.repairs += 1
            try:
                return call.run()
            except Exception as next_error:
                if str(next_error) == str(error):
                    break
                error = next_error
        else:
            return UNREPAIRED
        if call is not None and call.was_changed:
            raise error from None  # the first fault is repaired and on record, so this is what stops the program
        return UNREPAIRED
    finally:
        del error  # its traceback may lead back here, and the cycle would keep the program's frames alive
