"""What a dry run reports as unchecked, where `fix` and the verdict on memory have to know of it."""

from miscast.model.findings import Report

VALUES = "the values of large tensors were not computed, so nothing that depends on them was checked"
SHAPE = "a shape depends on values that were not computed, so it is made up, and the memory may be higher"
RISING = "memory was still rising with each batch when the pass was cut, fast enough to fill the card before its end"


def has(report: Report, message: str) -> bool:
    return any(item.message == message for item in report.unchecked)
