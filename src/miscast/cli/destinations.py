"""Whether `--output` or `--report` may write a file. A forgotten file name makes an input take its place."""

import os
import re
from collections.abc import Sequence
from io import FileIO

from miscast.runtime.program import UsageError

_DATA_ENDINGS = (".csv", ".tsv", ".json", ".jsonl", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".sh", ".arff", ".svm")
_OUR_OWN = re.compile(rb'"miscast"|^miscast:|title=miscast|^(error|warning|note)\[[a-z0-9-]+\]:|^unchecked:', re.M)


def writable(option: str, name: str | None, inputs: Sequence[str]) -> str | None:
    """The absolute path, checked without touching the file."""
    if name is None:
        return None
    path = os.path.abspath(name)
    folder = os.path.dirname(path)
    if os.path.isdir(path):
        problem = "it is a folder"
    elif not os.path.isdir(folder):
        problem = "its folder does not exist"
    elif path.lower().endswith((".py", ".pyw")):
        problem = "it is a Python source file"
    elif any(_is_same_file(path, each) for each in inputs):
        problem = "it is the command's input"
    elif path.lower().endswith(".ipynb"):
        problem = "it is a notebook"
    elif content := _what_it_holds(path, inputs):
        problem = f"it holds {content}, and no earlier report. Give {option} a file name of its own"
    elif not os.access(path if os.path.exists(path) else folder, os.W_OK):
        problem = "permission denied"
    elif not (problem := _why_not_creatable(path)):
        return path
    raise UsageError(f"cannot write the {option} file {name!r}: {problem}")


def _what_it_holds(path: str, inputs: Sequence[str]) -> str | None:
    if not os.path.isfile(path):
        return None
    try:
        with FileIO(path) as file:
            head = file.read(4096)
    except OSError:
        return "something that cannot be read"
    ending = os.path.splitext(path)[1].lower()
    if b"\0" in head or "\ufffd" in head.decode(errors="replace")[:-3]:
        return "binary data"
    if not head.strip() or _OUR_OWN.search(head):
        return None
    if ending in _DATA_ENDINGS and (ending != ".json" or head.lstrip(b"\xef\xbb\xbf \r\n").startswith((b"{", b"["))):
        return "data or settings"
    siblings = (each for each in inputs if os.path.isfile(each) and each.lower().endswith(ending))
    return "the same kind of file as an input" if ending and any(siblings) else None


def _is_same_file(first: str, second: str) -> bool:
    """Comparing paths would miss a name in another case, where the file system ignores case."""
    try:
        return os.path.samefile(first, second)
    except (OSError, ValueError):
        return False


def _why_not_creatable(path: str) -> str:
    if not os.path.lexists(path):
        try:
            FileIO(path, "x").close()
            os.remove(path)
        except OSError as error:
            return str(error.strerror).lower()
    return ""
