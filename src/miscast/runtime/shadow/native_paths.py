"""The path to give native code in place of the one that the program gave."""

import os
import posix
import re
import stat
from collections.abc import Callable
from enum import Enum, auto

from miscast.runtime.shadow import outputs
from miscast.runtime.shadow.tree import Shadow
from miscast.runtime.shadow.view import ABSENT, Place, child, lies_in, peek

_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_SIDE_FILES = ("-wal", "-journal", "-lock", ".wal")  # which databases keep beside their own
_CHECKPOINT_FILES = (".index", ".data-00000-of-00001")
_ALL = 1 << 40
_IN_MEMORY = ("ram://", "memory://", "mock://")


class Use(Enum):
    READ = auto()  # a file, a folder, a pattern or a prefix
    WRITE = auto()  # a file, from its start
    UPDATE = auto()  # a file, or the files of a folder, in place
    ARRANGE = auto()  # make, rename or remove it, or entries under it or beside it
    CHECKPOINT = auto()  # the prefix of TensorFlow's files


def translate(shadow: Shadow, address: str, use: Use, on_remote_write: Callable[[str], object]) -> str:
    if address.startswith("file://"):
        return "file://" + translate(shadow, address.removeprefix("file://"), use, on_remote_write)
    if _SCHEME.match(address):
        if use is not Use.READ and not address.startswith(_IN_MEMORY):
            on_remote_write(address)
        return address
    if not address or "\0" in address:
        return address
    try:
        path = _prepared(shadow, address, use)
    except (FileNotFoundError, NotADirectoryError):  # the library has its own words for that
        return shadow.root + os.path.abspath(address)
    if _leads_there(shadow, address, path):
        return address
    return path + "/" if address.endswith("/") else path


def _prepared(shadow: Shadow, path: str, use: Use) -> str:
    place = shadow.locate(path)
    if place.is_exempt:
        if use is not Use.READ:
            shadow.before_real_write(place.name)
        return place.path
    nearest = _nearest_folder(shadow, place)
    if use is Use.CHECKPOINT:
        for ending in _CHECKPOINT_FILES:
            shadow.for_writing(place.name + ending, keep=False, create=False)
        use = Use.ARRANGE
    if use is Use.READ:
        if not nearest.is_own or (nearest != place and peek(place.path) != ABSENT):
            return place.path
        if path.startswith("/") and not outputs.has_changed(shadow, nearest):  # it may hand back the paths it finds
            return place.name
        shadow.fill(nearest.name)
    elif nearest == place:
        for file in shadow.open_up(place.name, _ALL):
            if use is Use.UPDATE:
                shadow.for_writing(file.name, keep=True)
        shadow.fill_under(place.name)
    elif use is Use.ARRANGE or nearest.name != os.path.dirname(place.name):
        shadow.mirror(nearest.name, fill_large=True)
        shadow.fill(nearest.name)
        shadow.adopt(place)
    else:
        for ending in _SIDE_FILES if use is Use.UPDATE else ():
            shadow.for_writing(place.name + ending, keep=True, create=False)
        return shadow.for_writing(path, keep=use is Use.UPDATE)
    return shadow.root + place.name


def _nearest_folder(shadow: Shadow, place: Place) -> Place:
    while peek(place.path) == ABSENT or not stat.S_ISDIR(posix.stat(place.path).st_mode):
        place = shadow.locate(os.path.dirname(place.name))
    return place


def _leads_there(shadow: Shadow, spelled: str, path: str) -> bool:
    """If so, the library keeps the program's own spelling, which it may print or store."""
    if spelled.startswith("/"):
        return os.path.normpath(spelled) == path
    if ".." in spelled.split("/"):
        return False
    reached = os.path.normpath(child(posix.getcwd(), spelled))
    return reached == path or (lies_in(reached, shadow.root) and peek(reached) != ABSENT and _is_same(reached, path))


def _is_same(first: str, second: str) -> bool:
    try:
        return os.path.samestat(posix.stat(first), posix.stat(second))
    except OSError:
        return False
