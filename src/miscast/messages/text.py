"""Undoes what terminals, forums and other systems do to a log."""

import codecs
import re
from collections.abc import Iterator
from io import BufferedIOBase

_BLOCK_BYTES = 2**16
# Left to choose among all codecs, the library takes the progress bars of a UTF-8 log for Central European text.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_CONTROL = re.compile(r"[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_COLOUR = re.compile(
    r"\x1b\[[\d;:?]{0,40}[A-Za-z]\x0f?|\x1b\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|\x1b[78=>]"  # also titles and links
    # The escape character itself is often lost or spelled out on the way. `tput sgr0` writes "(B" and then "[m".
    r"|(?:\x1b|\\x1b|\\u001b|\\033|\^\[|#033|[\ufffd\u241b\u2190])(?:[()][B0]|\[[\d;]{0,40}m)|\(B\[m|\[\d[\d;]{0,40}m"
)
_BARE_COLOUR = re.compile(r"\[\d[\d;]{0,40}m")  # far quicker to rule out
_ENTITY = re.compile(r"&(?:#\d+|#x[\da-f]+|quot|lt|gt|amp|nbsp|[lr][sd]quo);")
_TYPOGRAPHY = str.maketrans(
    {
        **dict.fromkeys("\u2018\u2019\u2032", "'"),
        **dict.fromkeys("\u201c\u201d\u201e", '"'),
        **dict.fromkeys("\u2013\u2014", "-"),
        **dict.fromkeys("\u00a0\u202f\u2009", " "),
        **dict.fromkeys("\u200b\ufeff\u00ad", None),
        "\uff1a": ":",
        "\u2192": "->",
    }
)


class NotText(Exception):
    """The input is no log."""


def plain_text(text: str) -> str:
    if "\x1b" in text or _BARE_COLOUR.search(text):
        text = _COLOUR.sub("", text)
    if "&" in text and _ENTITY.search(text):
        import html

        text = html.unescape(text)
    return text if text.isascii() else text.translate(_TYPOGRAPHY)


def blocks_of_lines(stream: BufferedIOBase) -> Iterator[str]:
    """Bounded pieces of text that end at a line break, unless one line is longer than a piece."""
    from charset_normalizer import from_bytes

    data = stream.read(_BLOCK_BYTES)
    while data[-1:] >= b"\x80" and len(data) < 2 * _BLOCK_BYTES and (more := stream.read(4)):
        data += more  # to the end of a character
    # A log is full of what the library counts as noise, so it is to judge by validity and sample next to nothing.
    match = from_bytes(
        data, steps=1, chunk_size=1, threshold=100, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None or len(_CONTROL.findall(_COLOUR.sub("", str(match)))) > len(data) / 50:
        raise NotText("not text")
    decoder = codecs.getincrementaldecoder(match.encoding)("replace")
    rest = ""
    while data:
        # NULs are left by a rotated log, and by UTF-16 that has no mark or was appended to another encoding.
        text = rest + decoder.decode(data).replace("\0", "")
        # A final "\r" may be half of "\r\n". A long line is cut early enough to keep its last message whole.
        end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1 or max(len(text) - _BLOCK_BYTES // 8, 0)
        if end:
            yield text[:end]
        rest, data = text[end:], stream.read(_BLOCK_BYTES)
    yield rest + decoder.decode(b"", final=True)
