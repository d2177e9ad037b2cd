"""Removing, renaming and linking in the shadow. What is real stays where it is, and only its stand-in moves."""

import errno
import posix
from contextlib import suppress

from miscast.runtime.shadow import copying
from miscast.runtime.shadow.copying import is_plain_folder
from miscast.runtime.shadow.ledger import Fact
from miscast.runtime.shadow.tree import Shadow
from miscast.runtime.shadow.view import ABSENT, STAND_IN, Place, failure, lies_in, peek


def remove(shadow: Shadow, path: str) -> None:
    place = shadow.locate(path, follow=False)
    if not (place.is_own or place.is_exempt):
        if is_plain_folder(place.path):
            raise failure(errno.EISDIR, path)
        _stand_in_for(shadow, place, path)
    posix.unlink(place.path if place.is_exempt else shadow.root + place.name)


def remove_folder(shadow: Shadow, path: str) -> None:
    place = shadow.locate(path.rstrip("/") or path, follow=False)
    if not place.is_exempt:
        if not is_plain_folder(place.path):
            raise failure(errno.ENOTDIR, path)
        _make_empty_folder_own(shadow, place, path)
        shadow.ledger.note(Fact.CUT_OFF, [place.name])
    posix.rmdir(place.path if place.is_exempt else shadow.root + place.name)


def rename(shadow: Shadow, old_path: str, new_path: str) -> None:
    old, new = (shadow.locate(path.rstrip("/") or path, follow=False) for path in (old_path, new_path))
    is_folder = is_plain_folder(old.path)
    if old.name == new.name:
        return
    if lies_in(new.name, old.name):
        raise failure(errno.EINVAL, old_path)
    if is_folder and new.is_exempt and not old.is_exempt:  # its stand-ins mean nothing there; `shutil.move` copies
        raise failure(errno.EXDEV, old_path)
    if peek(new.path) != ABSENT and is_plain_folder(new.path) != is_folder:
        raise failure(errno.ENOTDIR if is_folder else errno.EISDIR, old_path)
    target = _for_replacing(shadow, new, new_path)
    if old.is_exempt:
        source = old.path
    elif new.is_exempt:
        source = shadow.for_metadata(old_path, follow=False)
    else:
        source = _for_moving(shadow, old, old_path, is_folder=is_folder)
    if is_folder and not new.is_exempt:  # on either side it may be a link, which does not replace a folder
        shadow.ledger.note(Fact.CUT_OFF, [new.name])
        with suppress(FileNotFoundError):
            posix.rmdir(target)
    copying.move(source, target)


def link(shadow: Shadow, old_path: str, new_path: str) -> None:
    old = shadow.locate(old_path)
    posix.stat(old.path)
    new = shadow.for_creating(new_path)
    if old.is_own or old.is_exempt or not lies_in(new, shadow.root):
        copying.link(shadow.for_metadata(old_path), new)
    else:  # a dataset may be linked file by file, and must not be copied
        posix.symlink(STAND_IN + old.path, new)


def _for_moving(shadow: Shadow, place: Place, path: str, *, is_folder: bool) -> str:
    if not place.is_own:
        _stand_in_for(shadow, place, path)
    elif is_folder:
        shadow.ledger.note(Fact.CUT_OFF, shadow.fill_under(place.name))
    return shadow.root + place.name


def _for_replacing(shadow: Shadow, place: Place, path: str) -> str:
    if place.is_exempt:
        shadow.before_real_write(place.name)
        return place.path
    if peek(place.path) != ABSENT and is_plain_folder(place.path):
        _make_empty_folder_own(shadow, place, path)
    elif not place.is_own:
        shadow.mirror_parent(place, path)
        shadow.ledger.note(Fact.TAKEN, [place.name])
        if peek(place.path) == ABSENT:
            shadow.drop_stand_in(place.name)
    return shadow.root + place.name


def _make_empty_folder_own(shadow: Shadow, place: Place, path: str) -> None:
    if shadow.names_in(place):
        raise failure(errno.ENOTEMPTY, path)
    shadow.mirror_parent(place, path)
    shadow.mirror(place.name, fill_large=True)


def _stand_in_for(shadow: Shadow, place: Place, path: str) -> None:
    shadow.mirror_parent(place, path)
    shadow.adopt(place)
