"""The numbers that a run printed. They show what the program computed outside its tensors, as in NumPy."""

import re
from collections.abc import Iterable
from decimal import Decimal, InvalidOperation
from itertools import islice

MAX_NUMBERS = 50_000

_NUMBER = re.compile(rb"(?<![\w.])(?<!cuda:)(?<!mps:)(-?(?:\d+(?:\.\d*)?(?:e[-+]?\d{1,3})?|nan|inf)|True|False)(?!\w)")
_VARIES = re.compile(
    rb"time|elapsed|took|\beta\b|speed|throughput|\bpid\b|memory"
    rb"|/s(ec)?\b|\d:\d\d|\d ?([mun]?s|sec|seconds|[kmg]i?b)\b",
    re.IGNORECASE,
)
_FLAGS = {"True": "1", "False": "0"}


def numbers_in(lines: Iterable[bytes]) -> tuple[str, ...]:
    """Lines that tell of time or memory are left out."""
    found = (match[1].decode() for line in lines if not _VARIES.search(line) for match in _NUMBER.finditer(line))
    return tuple(_FLAGS.get(text, text) for text in islice(found, MAX_NUMBERS))


def look_alike(one: str, other: str) -> bool:
    """Not so for 7 and 7.0, or for 0.1 and 0.10000000149011612, which show that a dtype has changed."""
    return ("." in one) == ("." in other) and abs(len(one) - len(other)) <= 6


def last_digit(text: str) -> float:
    """How far rounding for display may have moved the number. A whole number is taken to be exact."""
    try:
        exponent = Decimal(text).as_tuple().exponent
    except InvalidOperation:
        return 0.0
    return 10.0 ** min(exponent, 300) if isinstance(exponent, int) and exponent else 0.0
