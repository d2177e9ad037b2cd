"""Follows lines with `sys.monitoring`, of Python 3.12 and later. A line costs only the first time that it runs."""

import sys
from types import CodeType, FrameType
from typing import Any

from miscast.runtime.coverage.recorder import Recorder

_UNASSIGNED_TOOLS = (4, 3)


def follow(recorder: Recorder, running: list[FrameType]) -> None:
    monitoring: Any = vars(sys)["monitoring"]
    events = monitoring.events
    tool = next((each for each in _UNASSIGNED_TOOLS if monitoring.get_tool(each) is None), None)
    if tool is None:
        recorder.give_up()
        return

    def on_start(code: CodeType, offset: int) -> object:
        if recorder.lines[code.co_filename] is not None:
            monitoring.set_local_events(tool, code, events.LINE)
            if code.co_name == "<module>":
                recorder.enter_module(code.co_filename)
        return monitoring.DISABLE

    def on_line(code: CodeType, line: int) -> object:
        recorder.reach(code.co_filename, line)
        return monitoring.DISABLE

    monitoring.use_tool_id(tool, "miscast")
    monitoring.register_callback(tool, events.PY_START, on_start)
    monitoring.register_callback(tool, events.LINE, on_line)
    monitoring.set_events(tool, events.PY_START)
    for frame in running:
        monitoring.set_local_events(tool, frame.f_code, events.LINE)
