import os
import sys
import zipfile

import pytest

from miscast.source.ownership import IS_USER_FILE, is_installed

RECORD = "lib/core.py,sha256=abc,10\r\nlib-1.0.dist-info/RECORD,,\r\n"


@pytest.mark.parametrize(
    ("metadata", "installed"),
    [
        ({"lib-1.0.dist-info/RECORD": RECORD}, True),
        ({"other_name-1.0.dist-info/RECORD": RECORD}, True),
        ({"Lib-1.0.dist-info/METADATA": ""}, True),
        ({"other_name-1.0.dist-info/top_level.txt": "lib\n", "other_name-1.0.dist-info/RECORD": ""}, True),
        ({"other_name-1.0-py3.11.egg-info/top_level.txt": "_native\nlib\n"}, True),
        ({"lib-1.0.egg-info": "Name: lib"}, True),
        ({"EGG-INFO/PKG-INFO": ""}, True),
        ({}, False),
        ({"lib.egg-info/top_level.txt": "lib\n"}, False),  # what an editable install leaves in the checkout
        ({"lib-1.0.dist-info/RECORD": "__editable__.lib.pth,,\n", "lib-1.0.dist-info/top_level.txt": "lib\n"}, False),
        ({"neighbour-1.0.dist-info/RECORD": "lib/plugin.py,,\n"}, False),  # it shares the namespace
        ({"neighbour-1.0.dist-info/METADATA": ""}, False),
    ],
)
@pytest.mark.parametrize("folder", ["vendor", "site-packages"])
def test_the_metadata_says_whose_a_file_is(write, folder, metadata, installed):
    path = str(write(f"{folder}/lib/core.py", ""))
    for name, text in metadata.items():
        write(f"{folder}/{name}", text)
    assert (is_installed(path), IS_USER_FILE[path]) == (installed, not installed)


def test_the_interpreters_own_packages_need_no_metadata():
    assert is_installed(os.path.join(os.path.dirname(os.path.dirname(pytest.__file__)), "undescribed.py"))


@pytest.mark.skipif(sys.platform == "win32", reason="makes links")
@pytest.mark.parametrize("described", ["store", "runfiles"])
def test_a_link_to_a_library_or_in_one_is_the_librarys(write, tmp_path, described):
    real, link = write("store/lib/core.py", ""), tmp_path / "runfiles/lib/core.py"
    link.parent.mkdir(parents=True)
    link.symlink_to(real)
    assert not is_installed(str(link))
    write(f"{described}/lib-1.0.dist-info/RECORD", RECORD)
    os.utime(tmp_path / described, (0, 0))  # the clock may not have ticked
    assert is_installed(str(link))


def test_a_file_in_an_archive_is_not_the_users(tmp_path):
    with zipfile.ZipFile(tmp_path / "libraries.zip", "w") as archive:
        archive.writestr("lib/core.py", "")
    assert not IS_USER_FILE[str(tmp_path / "libraries.zip/lib/core.py")]
