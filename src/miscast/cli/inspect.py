"""`miscast inspect`."""

from miscast.artifacts.folders import read_path
from miscast.artifacts.limits import ForeignFile
from miscast.cli import statuses
from miscast.cli.options import ReadOptions
from miscast.cli.outputs import Outputs
from miscast.model.findings import Report, Unchecked
from miscast.model.stored import StoredFile
from miscast.report import stored_format
from miscast.report.styled import Line


def inspect(options: ReadOptions, outputs: Outputs) -> int:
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
