"""Which files an installer put in place, read from the metadata that it leaves beside them.

`importlib.metadata` is slow to import, and takes the `.egg-info` in a checkout for an installation.
"""

import os
import re
import site
import sys
from functools import cache

# Only an installed copy has a version in its name.
_METADATA = re.compile(r"([^-]+)-\d.*\.(?:dist|egg)-info")
_WHOLE_EGG = "EGG-INFO"


def installed_name(path: str) -> str | None:
    """The file's path from the folder that it was installed into, with forward slashes. None if it was not."""
    real = os.path.realpath(path)
    for folder in _site_folders():  # here a system's packages may have no metadata at all
        if real.startswith(folder):
            return real.removeprefix(folder).replace(os.sep, "/")
    return _described_name(real) or (_described_name(os.path.abspath(path)) if path != real else None)


@cache
def _site_folders() -> tuple[str, ...]:
    folders = {*site.getsitepackages(), site.getusersitepackages()} - {None, sys.prefix, sys.base_prefix}
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)


def _described_name(path: str) -> str | None:
    folder, name = os.path.split(path)
    while True:
        if _is_described(folder, name):
            return name
        folder, part = os.path.split(folder)
        if not part:
            return None
        name = f"{part}/{name}"


def _is_described(folder: str, name: str) -> bool:
    try:
        projects = _projects_in(folder, os.stat(folder).st_mtime_ns)  # a program may install as it runs
    except OSError:
        return False
    if _WHOLE_EGG in projects:
        return True
    top = name.partition("/")[0].removesuffix(".py")
    for entry in sorted(projects, key=lambda entry: projects[entry] != top.lower()):  # the namesake is likeliest
        files, packages = _contents(os.path.join(folder, entry))
        if name in files or (not files and (top in packages or top.lower() == projects[entry])):
            return True
    return False


@cache
def _projects_in(folder: str, modified: int) -> dict[str, str]:
    """The name of each project that is installed in the folder, by the name of its metadata."""
    entries = [entry for entry in os.listdir(folder) if entry.endswith(("-info", _WHOLE_EGG))]
    projects = {entry: match[1].lower() for entry in entries if (match := _METADATA.fullmatch(entry))}
    return projects | ({_WHOLE_EGG: ""} if _WHOLE_EGG in entries else {})


@cache
def _contents(metadata: str) -> tuple[frozenset[str], frozenset[str]]:
    """A project's files, and its top-level packages. Debian, conda and Bazel may leave out the list of files."""
    files = (line.rsplit(",", 2)[0].strip('"') for line in _lines(os.path.join(metadata, "RECORD")))
    return frozenset(files), frozenset(_lines(os.path.join(metadata, "top_level.txt")))


def _lines(path: str) -> list[str]:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read().splitlines()
    except OSError:
        return []
