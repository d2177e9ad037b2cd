"""Prints the words that the installed frameworks use in their own errors, for `src/miscast/messages/words.txt`."""

import mmap
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from miscast.messages.redaction import PIECE

PACKAGES = ("torch", "tensorflow", "keras", "jax", "jaxlib", "numpy")
LIBRARIES = ("libtorch_cpu.*", "libtorch_python.*", "libtensorflow_cc.*", "_multiarray_umath.*.so")
MIN_MESSAGES = 4

_RAISED = re.compile(r"""(?:Error|Exception|\bmsg =)\s*\(?\s*((?:f?(?:"[^"\n]*"|'[^'\n]*')\s*)+)""")
_COMPILED = re.compile(rb"\0([ -~]{16,400})(?=\0)")
_COMPLAINT = re.compile(r"(?i)\b(must|expect\w*|should|cannot|can't|invalid|not|only|but|got|unsupported)\b")


def messages_in(folder: Path) -> Iterator[str]:
    for path in folder.rglob("*.py"):
        yield from _RAISED.findall(path.read_text("utf-8", "replace"))
    for path in (path for pattern in LIBRARIES for path in folder.rglob(pattern)):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            texts = (found[1].decode() for found in _COMPILED.finditer(content) if b" " in found[1])
            yield from filter(_COMPLAINT.search, texts)


def main() -> None:
    folders = [Path(spec.origin).parent for spec in map(find_spec, PACKAGES) if spec and spec.origin]
    messages = {message for folder in folders for message in messages_in(folder)}
    counts = Counter(word for message in messages for word in set(map(str.lower, PIECE.findall(message))))
    words = sorted(word for word, count in counts.items() if count >= MIN_MESSAGES and word.isalpha())
    print(textwrap.fill(" ".join(words), 120))


if __name__ == "__main__":
    main()
