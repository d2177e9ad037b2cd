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


@pytest.mark.parametrize("tool", [("git", "apply"), ("patch", "-p1", "--batch")], ids=["git", "patch"])
@pytest.mark.parametrize(
    ("is_repository", "start", "names", "elsewhere"),
    [
        (True, ".", ["a/src/lib.py"], None),
        (True, "a", ["a/src/lib.py", "a/train.py"], None),
        (True, "a/scripts", ["a/src/lib.py"], "."),
        (True, "a/scripts", ["a/scripts/train.py", "lib.py"], "."),
        (False, "a", ["a/src/lib.py"], None),
        (False, "a/scripts", ["a/src/lib.py", "a/scripts/train.py"], "a"),
    ],
)
def test_the_diff_applies_wherever_the_run_started(write, tmp_path, tool, is_repository, start, names, elsewhere):
    paths = [write(name, "x = 1\n") for name in names]
    (tmp_path / start).mkdir(exist_ok=True)
    if is_repository:
        subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    patch = Patch().edited(map(edit, paths), NEVER)
    folder = writing.folder_to_apply_in(patch, str(tmp_path / start))
    assert folder == (elsewhere and str(tmp_path / elsewhere))
    subprocess.run(tool, input=writing.diff(patch, str(tmp_path / start)), cwd=folder or tmp_path / start, check=True)
    assert [path.read_text() for path in paths] == ["x = 2\n"] * len(paths)


def test_git_refuses_the_diff_in_the_wrong_folder_and_skips_nothing(write, tmp_path):
    paths = [write("lib.py", "x = 1\n"), write("scripts/train.py", "x = 1\n")]
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    diff = writing.diff(Patch().edited(map(edit, paths), NEVER), str(tmp_path / "scripts"))
    assert subprocess.run(["git", "apply"], input=diff, cwd=tmp_path / "scripts").returncode == 1
    assert [path.read_text() for path in paths] == ["x = 1\n"] * 2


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
