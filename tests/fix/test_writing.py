import os
import subprocess
import time

import pytest

from miscast.fix import writing
from miscast.fix.patch import Patch
from miscast.model.places import Edit, Span
from miscast.source.edits import EditError

NEVER = (0, 0)


def edit(path, line=1, column=5, text="2"):
    return Edit(Span(str(path), line, column, line, column + 1), text)


@pytest.mark.parametrize(
    ("before", "line", "column", "after"),
    [
        (b"\xef\xbb\xbfx = 1\r\ny = 1\r\n", 1, 5, b"\xef\xbb\xbfx = (\r\n2)\r\ny = 1\r\n"),
        (b"# coding: latin-1\n\xe9 = 1  # \xe9\n", 2, 5, b"# coding: latin-1\n\xe9 = (\n2)  # \xe9\n"),
        ("\x0c\n名 = 1".encode(), 2, 5, "\x0c\n名 = (\n2)".encode()),
    ],
)
def test_the_files_form_is_kept_in_the_diff_and_on_disk(tmp_path, before, line, column, after):
    path = tmp_path / "my modèle.py"
    path.write_bytes(before)
    patch = Patch().edited([edit(path, line, column, "(\n2)")], NEVER)
    subprocess.run(["git", "apply"], input=writing.diff(patch, str(tmp_path)), cwd=tmp_path, check=True)
    assert path.read_bytes() == after
    path.write_bytes(before)
    writing.write(patch)
    assert path.read_bytes() == after


def test_mode_and_links_are_kept(write, tmp_path):
    real, link = write("real.py", "x = 1\n"), tmp_path / "link.py"
    real.chmod(0o751)
    link.symlink_to("real.py")
    writing.write(Patch().edited([edit(link)], NEVER))
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "x = 2\n", 0o751)


def test_nothing_is_written_if_one_file_changed(write, tmp_path):
    first, second = write("a.py", "x = 1\n"), write("b.py", "x = 1\n")
    patch = Patch().edited([edit(first), edit(second)], NEVER)
    second.write_text("x = 3\n")
    with pytest.raises(EditError, match=r"b\.py has changed"):
        writing.write(patch)
    assert (first.read_text(), second.read_text()) == ("x = 1\n", "x = 3\n")
    assert sorted(os.listdir(tmp_path)) == ["a.py", "b.py"]


def test_a_file_saved_during_the_run_is_refused(write):
    path = write("a.py", "x = 1\n")
    with pytest.raises(EditError, match="changed since"):
        Patch().edited([edit(path)], (path.stat().st_mtime_ns - 1, time.time_ns()))


def test_an_installed_library_is_never_edited(write):
    write("vendor/library-1.0.dist-info/RECORD", "library.py,,")
    with pytest.raises(EditError, match="installed"):
        Patch().edited([edit(write("vendor/library.py", "x = 1\n"))], NEVER)
