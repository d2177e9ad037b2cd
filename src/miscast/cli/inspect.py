"""`miscast inspect`."""

import os
from pathlib import Path

from miscast.artifacts.folders import is_saved_name, read_path
from miscast.artifacts.limits import ForeignFile
from miscast.cli import statuses
from miscast.cli.options import ReadOptions
from miscast.cli.outputs import Outputs
from miscast.model.findings import Report, Unchecked
from miscast.model.stored import StoredFile
from miscast.report import stored_format
from miscast.report.styled import Line
from miscast.runtime.program import UsageError


def inspect(options: ReadOptions, outputs: Outputs) -> int:
    _check_destination("--output", options.output, options.inputs)
    _check_destination("--report", options.report, options.inputs)
    files, skipped, has_failed = [], [], False
    for result in (result for path in options.inputs for result in read_path(path)):
        if isinstance(result, StoredFile):
            files.append(result)
        elif isinstance(result, ForeignFile):
            skipped.append(Unchecked(str(result)))
        else:
            outputs.say(f"error: {result}")
            has_failed = True
    blocks = [stored_format.render(file) for file in files]
    not_read: list[Line] = [[("not read", "bold yellow"), (f": {item.message}", "")] for item in skipped]
    lines = [line for block in [*blocks, not_read] if block for line in [[], *block]][1:]
    written = outputs.publish(Report(unchecked=tuple(skipped), files=tuple(files)), lines=lines)
    return 0 if written and not has_failed else statuses.USAGE


def _check_destination(option: str, name: str | None, inputs: list[str]) -> None:
    """A folder or an index stands for files that the command line does not name."""
    if name is None or not os.path.isfile(name):
        return
    places = (Path(os.path.realpath(name)), Path(os.path.realpath(os.path.dirname(name)), os.path.basename(name)))
    if any(is_saved_name(place.name) for place in places):
        raise UsageError(f"cannot write the {option} file {name!r}: it is a saved file of the kind that is inspected")
    if any(place.is_relative_to(os.path.realpath(folder)) for place in places for folder in inputs):
        raise UsageError(f"cannot write the {option} file {name!r}: it is part of the command's input")
