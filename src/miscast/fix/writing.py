"""A patch as a unified diff, and as changes to the files on disk."""

import difflib
import io
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from miscast.fix.patch import Patch, PatchedFile
from miscast.runtime.interpreter.signals import uninterrupted
from miscast.source.edits import EditError


def diff(patch: Patch, start: str) -> bytes:
    """In each file's own encoding and line endings, so that `git apply` and `patch -p1` take it.

    It has no `diff --git` line, with which git would read paths from the repository's root, and in a subfolder skip
    those outside it without a word.
    """
    lines, folder = [], folder_to_apply_in(patch, start) or start
    for file in patch.files:
        name = os.fsencode(_relative(file.path, folder).replace(os.sep, "/"))
        before, after = io.BytesIO(file.before).readlines(), io.BytesIO(file.after).readlines()
        for line in difflib.diff_bytes(
            difflib.unified_diff, before, after, _header(b"a/" + name), _header(b"b/" + name)
        ):
            lines.append(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n")
    return b"".join(lines)


def folder_to_apply_in(patch: Patch, start: str) -> str | None:
    """The folder that the diff's paths begin in, if that is not `start`. Neither tool takes a path with `..` in it."""
    start = os.path.realpath(start)
    try:
        common = Path(os.path.commonpath([start, *(file.path for file in patch.files)]))
    except ValueError:  # on another drive of Windows
        return None
    if common == Path(start):
        return None
    return str(next((folder for folder in (common, *common.parents) if os.path.exists(folder / ".git")), common))


def write(patch: Patch) -> None:
    """Change all of the files, or raise `EditError` and change none."""
    drafts: list[str] = []
    done: list[tuple[str, str]] = []
    with uninterrupted():
        try:
            for file in patch.files:
                _draft(file.path, file.after, drafts)
                _draft(file.path, file.before, drafts)  # so that going back needs no room on the disk
            for file in patch.files:
                _check(file)
            for file, draft, spare in zip(patch.files, drafts[::2], drafts[1::2], strict=True):
                os.replace(draft, file.path)
                done.append((spare, file.path))
        except OSError as error:
            for spare, path in done:
                os.replace(spare, path)
            raise EditError(f"cannot write {file.path}: {error.strerror}") from None
        finally:
            for draft in drafts:
                with suppress(FileNotFoundError):
                    if os.name == "nt":  # which does not remove a read-only file
                        os.chmod(draft, stat.S_IWRITE)
                    os.remove(draft)
    for file in patch.files:
        _drop_bytecode(file.path)


def _relative(path: str, start: str) -> str:
    try:
        return os.path.relpath(path, os.path.realpath(start))
    except ValueError:  # on another drive of Windows
        return path


def _header(name: bytes) -> bytes:
    if any(byte < 0x20 or byte in b'"\\' for byte in name):
        return b'"%s"' % b"".join(b"\\%03o" % byte if byte < 0x20 or byte in b'"\\' else b"%c" % byte for byte in name)
    return name + b"\t" if b" " in name else name  # the tab shows where such a name ends


def _check(file: PatchedFile) -> None:
    with open(file.path, "rb") as stream:
        if stream.read() != file.before:
            raise EditError(f"{file.path} has changed since the run")
    if not os.access(file.path, os.W_OK):
        raise EditError(f"{file.path} is read-only")


def _draft(path: str, content: bytes, drafts: list[str]) -> None:
    """A complete copy beside the file, so that one rename can put it in place."""
    descriptor, draft = tempfile.mkstemp(prefix=".miscast-", dir=os.path.dirname(path))
    drafts.append(draft)
    with open(descriptor, "wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(descriptor)
    status = os.stat(path)
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(draft, status.st_uid, status.st_gid)
    shutil.copymode(path, draft)


def _drop_bytecode(path: str) -> None:
    """Python takes a cached file as fresh if the source has the same size and was written in the same second."""
    from importlib.util import cache_from_source

    with suppress(OSError):
        os.remove(cache_from_source(path))
