"""Which of the dtypes or devices in a message is the one it got, which the one it wanted, and whose they are."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from miscast.messages.vocabulary import Mention


class Sides(NamedTuple):
    got: Mention | None
    wanted: Mention | None
    allowed: tuple[str, ...] = ()


# A mention takes the role of the nearest cue before it.
_CUE = re.compile(
    r"""\b(?:
      (?P<got>not\ (?:currently\ )?(?:implemented|supported)\ for|(?:does\ not|doesn't)\ (?:support|accept)
        |got|found|actual|received|given|passed(?!\ to)|provided|saw|unsupported|invalid|has|had|but(?:\ is|\ was)?
        |(?<=,\ )not|instead\ of|cannot\ (?:cast|convert)|can\ not\ cast|can't\ convert|for\ tensor\ with|yielded
        |inputs:|from(?!\ other)|is\ on|while)
    | (?P<wanted>(?:does\ not|doesn't|did\ not|not)\ match|(?:in)?compatible\ with|different\ from
        |expect(?:s|ed|ing)?|must|should|needs?|requires?|required|requested|desired|allowed|accepted|only|use|try
        |supported\ (?:d?types|values)|input_signature:|to(?=\ (?:eager)?tensor(?:spec)?\b|\ d?type\b|\ '?[a-z]+\d)
        |cast\ to)
    )(?!\w)""",
    re.IGNORECASE | re.VERBOSE,
)
_LIST_SEPARATOR = re.compile(r"[\s,/'`|]*(?:(?:and|or)[\s'`]+)?")
_SAMENESS = re.compile(r"\b(?:same|identical|equal)\b(?! device as)")
_VERSUS = re.compile(r" vs\.? ")
_UNWANTED_AFTER = re.compile(r"['`)]?(?: \w+){0,2} (?:is|are) (?:not supported|unsupported|now deprecated)")
_WORD = r"[`'\"]?([A-Za-z_][\w./\[\]]{0,60}?)[`'\"]?"
_NAME_BEFORE = re.compile(
    rf"(?<![\w.]){_WORD}(?: of '\w+' Op)?(?: tensors?)?"
    r"(?: type \(|\.d?type:? |\.device:? | dtype:? | (?:is |to be )?(?:on|at) (?:device )?"
    r"| (?:has|with|of) (?:d?type|DataType) )$"
)
_NAME_AFTER = re.compile(rf"[\])']? (?:for (?:the )?|(?:for|of) argument (?:#\d+ )?(?=')){_WORD}(?![\w.\[]\w)(?!\w)")
_ARGUMENT = re.compile(
    r"argument (?:for argument |#\d+ |at position #\d+ )?'(\w+)'|for argument (\w+) in method|parameter '(\w+)'"
    r"|(component \d+)|(?:Key|Feature): ([\w/.-]*\w)|input \d+, name: (\S+)|carry (?:component )?(\w\S*) has"
    r"|\b(?:for|as) `?(index|indices)\b|\b(?!type)(indices|indexer|target|\w*mask|generator|lengths|keys)s?\b",
    re.IGNORECASE,
)
_FUNCTION_WORD = re.compile(
    r"an?|and|argument|be|but|component|data|different|d?type|either|expected|found|got|is|it|must|object|of|on|one"
    r"|or|other|output|requested|scalar|sequence|should|(?:eager)?tensors?|the|them|to|value",
    re.IGNORECASE,
)


def find_sides(text: str, mentions: Sequence[Mention]) -> Sides:
    for versus in _VERSUS.finditer(text):
        before = [mention for mention in mentions if mention.end <= versus.start()][-1:]
        after = [mention for mention in mentions if mention.start >= versus.end()][:1]
        if before and after and before[0].value != after[0].value and "expect" not in text[: before[0].start]:
            return Sides(before[0], after[0])
    got, wanted = _by_role(text, mentions)
    if len(got) == len(wanted) > 1:  # two signatures, side by side
        pair = next((pair for pair in zip(got, wanted, strict=True) if pair[0].value != pair[1].value), None)
        return Sides(*pair) if pair else Sides(got[0], None)
    if not got and (stray := _first_outside_list(text, wanted)):  # "requested type A for a variable of type B"
        return Sides(stray, wanted[0])
    if not got and len(wanted) > 1 and _SAMENESS.search(text, 0, wanted[0].start):  # "must be the same: A, B"
        got, wanted = wanted, []
    odd = next((mention for mention in got if all(mention.value != other.value for other in wanted)), None)
    if wanted and (odd or not got):
        allowed = tuple(dict.fromkeys(mention.value for mention in wanted))
        return Sides(odd, _usual_choice(wanted), allowed if len(allowed) > 1 else ())
    # The sides are only listed: "but got Long and Float".
    for group in (got, mentions):
        if second := next((mention for mention in group if group[0].value != mention.value), None):
            return Sides(group[0], second)
    return Sides(got[0] if got else None, None)


def name_of(text: str, mention: Mention | None) -> str | None:
    """The operand that a mention describes, as in "weight type (Float)" or "Half for the destination"."""
    if mention is None:
        return None
    before = _NAME_BEFORE.search(text, max(mention.start - 90, 0), mention.start)
    for match in (before, _NAME_AFTER.match(text, mention.end)):
        if match and not _FUNCTION_WORD.fullmatch(match[1]):
            return match[1].lower() if match[1].istitle() else match[1]
    return None


def argument_of(text: str) -> str | None:
    """The argument that the message as a whole is about."""
    matches = sorted(_ARGUMENT.finditer(text), key=lambda match: match.lastindex or 0)
    name = matches[0][matches[0].lastindex or 0] if matches else None
    return name.lower() if name and name.istitle() else name


def _by_role(text: str, mentions: Sequence[Mention]) -> tuple[list[Mention], list[Mention]]:
    cues = list(_CUE.finditer(text))
    got, wanted = [], []
    for mention in mentions:
        role = next((cue.lastgroup for cue in reversed(cues) if cue.end() <= mention.start), "got")
        if role == "got" or _UNWANTED_AFTER.match(text, mention.end):
            got.append(mention)
        else:
            wanted.append(mention)
    return got, wanted


def _first_outside_list(text: str, mentions: list[Mention]) -> Mention | None:
    for previous, mention in pairwise(mentions):
        if mention.value != previous.value and not _LIST_SEPARATOR.fullmatch(text, previous.end, mention.start):
            return mention
    return None


def _usual_choice(allowed: list[Mention]) -> Mention:
    """Of a list of accepted dtypes, the one that people convert to."""
    usual = (mention for name in ("float32", "int64") for mention in allowed if mention.value == name)
    return next(usual, allowed[0])
