"""The functions of `os` and `io` that take a path, as they work in a trial."""

import _io
import errno
import fcntl
import os
import posix
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from miscast.runtime.shadow import moving
from miscast.runtime.shadow.listings import Entry, Listing
from miscast.runtime.shadow.tree import Shadow
from miscast.runtime.shadow.view import Place, child, lies_in

Function = Callable[..., Any]
REDIRECTED = os.O_NOCTTY
"""A flag that means nothing for a file. It spares an `open` whose path is already the shadow's the wait at the gate."""
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_EXCLUSIVE = os.O_CREAT | os.O_EXCL
_NAMELESS = getattr(os, "O_TMPFILE", None)
_PATHS = (str, bytes, os.PathLike)
_READERS = ("stat", "access", "statvfs", "pathconf", "getxattr", "listxattr")
_METADATA = ("chmod", "chown", "utime", "chflags", "setxattr", "removexattr")
_METADATA_OF_LINKS = ("lchmod", "lchown", "lchflags")


class Calls:
    def __init__(self, shadow: Shadow) -> None:
        self.shadow = shadow
        self._opened: dict[int, tuple[str, int]] = {}  # the name and inode of each open folder

    def of_os(self) -> dict[str, Function]:
        one_path: dict[str, Function] = {
            **dict.fromkeys(_READERS, self._reading),
            "lstat": partial(self._reading, follow_symlinks=False),
            **dict.fromkeys(_METADATA, self._metadata),
            **dict.fromkeys(_METADATA_OF_LINKS, partial(self._metadata, follow_symlinks=False)),
            "truncate": lambda path, _: self.shadow.for_writing(path, keep=True, create=False),
            **dict.fromkeys(("mkfifo", "mknod"), lambda path, _: self.shadow.for_creating(path)),
            "mkdir": self._new_folder,
            "chdir": lambda path, _: self.shadow.enter(path),
        }
        return {
            **{
                name: partial(self._redirect, getattr(posix, name), how)
                for name, how in one_path.items()
                if hasattr(posix, name)
            },
            **dict.fromkeys(("remove", "unlink"), partial(self._change, posix.unlink, moving.remove)),
            "rmdir": partial(self._change, posix.rmdir, moving.remove_folder),
            **dict.fromkeys(("rename", "replace"), partial(self._change_two, posix.rename, moving.rename)),
            "link": partial(self._change_two, posix.link, moving.link),
            "open": self.open_descriptor,
            "listdir": self._listdir,
            "scandir": self._scandir,
            "symlink": self._symlink,
            "readlink": self._readlink,
            "getcwd": lambda: self.shadow.current_folder(),
            "getcwdb": lambda: os.fsencode(self.shadow.current_folder()),
        }

    def open(self, file: Any, *args: Any, **kwargs: Any) -> Any:
        """An opener keeps the file's `name` as the program spelled it. The program's own calls `os.open`."""
        if len(args) < 7 and kwargs.get("opener") is None:
            kwargs["opener"] = self.opener
        return _io.open(file, *args, **kwargs)

    def opener(self, path: Any, flags: int) -> int:
        return self.open_descriptor(path, flags, 0o666)

    def open_descriptor(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        if not isinstance(path, _PATHS):
            return posix.open(path, flags, mode, dir_fd=dir_fd)
        try:
            name = self._spelled(path, dir_fd)
            if flags & _WRITING:
                return _open_for_writing(self._to_write(name, flags), flags, mode)
            place = self.shadow.locate(name, follow=not flags & os.O_NOFOLLOW)
            descriptor = posix.open(self.shadow.to_look_at(place), flags, mode)
        except OSError as error:
            raise _respelled(error, path) from None
        if not place.is_own and place.path != place.name:  # the kernel knows a moved folder by its old name
            self._opened[descriptor] = place.name, posix.fstat(descriptor).st_ino
        return descriptor

    def _to_write(self, name: str, flags: int) -> str:
        if _NAMELESS and flags & _NAMELESS == _NAMELESS:
            return self.shadow.for_metadata(name)
        if flags & _EXCLUSIVE == _EXCLUSIVE:
            return self.shadow.for_creating(name)
        if flags & os.O_NOFOLLOW and os.path.islink(name):
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        return self.shadow.for_writing(name, keep=not flags & os.O_TRUNC, create=bool(flags & os.O_CREAT))

    def _reading(self, path: str, options: dict[str, Any], *, follow_symlinks: bool = True) -> str:
        found = self.shadow.to_look_at(self.shadow.locate(path, follow=options.get("follow_symlinks", follow_symlinks)))
        return found + "/" if path.endswith("/") else found

    def _metadata(self, path: str, options: dict[str, Any], *, follow_symlinks: bool = True) -> str:
        return self.shadow.for_metadata(path, follow=options.get("follow_symlinks", follow_symlinks))

    def _new_folder(self, path: str, options: dict[str, Any]) -> str:
        try:
            return self.shadow.for_creating(path)
        except FileExistsError:
            with suppress(OSError):  # the program means to write there, perhaps from native code
                self.shadow.enter(path)
            raise

    def _redirect(self, real: Function, how: Function, /, path: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(path, _PATHS):
            return real(path, *args, **kwargs)
        try:
            return real(how(self._spelled(path, kwargs.pop("dir_fd", None)), kwargs), *args, **kwargs)
        except OSError as error:
            if real is posix.access:
                return False
            raise _respelled(error, path) from None

    def _change(self, real: Function, change: Function, /, path: Any, *, dir_fd: int | None = None) -> None:
        if not isinstance(path, _PATHS):
            real(path)
        try:
            change(self.shadow, self._spelled(path, dir_fd))
        except OSError as error:
            raise _respelled(error, path) from None

    def _change_two(self, real: Function, change: Function, /, src: Any, dst: Any, **kwargs: Any) -> None:
        if not (isinstance(src, _PATHS) and isinstance(dst, _PATHS)):
            real(src, dst)
        try:
            old, new = self._spelled(src, kwargs.get("src_dir_fd")), self._spelled(dst, kwargs.get("dst_dir_fd"))
            change(self.shadow, old, new)
        except OSError as error:
            raise _respelled(error, src, dst) from None

    def _symlink(self, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: int | None = None) -> None:
        try:
            target, path = os.fsdecode(src), self.shadow.for_creating(self._spelled(dst, dir_fd))
            posix.symlink(self.shadow.inward(target) if lies_in(path, self.shadow.root) else target, path)
        except OSError as error:
            raise _respelled(error, src, dst) from None

    def _readlink(self, path: Any, *, dir_fd: int | None = None) -> Any:
        how = partial(self._reading, follow_symlinks=False)
        return _like(path, self.shadow.unshadowed(self._redirect(posix.readlink, how, path, dir_fd=dir_fd)))

    def _listdir(self, path: Any = None) -> list[Any]:
        _, names = self._list(path)
        return [os.fsencode(name) for name in names] if _is_bytes(path) else names

    def _scandir(self, path: Any = None) -> Any:
        if isinstance(path, _PATHS):
            with suppress(OSError):
                place = self.shadow.locate(os.fsdecode(path))
                if not place.is_own and os.path.samestat(posix.stat(path), posix.stat(place.path)):
                    return posix.scandir(path)
        place, names = self._list(path)

        def entry(name: str) -> Entry:
            part = _like(path, name)
            spelled = part if isinstance(path, int) else os.path.join("." if path is None else path, part)
            return Entry(part, spelled, child(place.name, name))

        return Listing(map(entry, names))

    def _list(self, path: Any) -> tuple[Place, list[str]]:
        try:
            name = self._folder_of(path) if isinstance(path, int) else "." if path is None else os.fsdecode(path)
            place = self.shadow.locate(name)
            return place, self.shadow.names_in(place)
        except OSError as error:
            raise _respelled(error, path) from None

    def _spelled(self, path: Any, folder: int | None) -> str:
        name = os.fsdecode(path)
        return name if folder is None or name.startswith("/") else child(self._folder_of(folder), name)

    def _folder_of(self, descriptor: int) -> str:
        status = posix.fstat(descriptor)
        if not stat.S_ISDIR(status.st_mode):
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
        name, inode = self._opened.get(descriptor, ("", None))
        if inode == status.st_ino:
            return name
        if sys.platform == "darwin":
            return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
        return posix.readlink(f"/proc/self/fd/{descriptor}")


def _open_for_writing(path: str, flags: int, mode: int) -> int:
    """ext4 sends a truncated file to the disk as soon as it is closed, and most of ours are new and empty."""
    with suppress(OSError):
        if flags & os.O_TRUNC and posix.stat(path).st_size == 0:
            flags &= ~os.O_TRUNC
    return posix.open(path, flags | REDIRECTED, mode)


def _is_bytes(path: Any) -> bool:
    return isinstance(path, _PATHS) and isinstance(os.fspath(path), bytes)


def _like(path: Any, text: str) -> Any:
    return os.fsencode(text) if _is_bytes(path) else text


def _respelled(error: OSError, path: Any, second: Any = None) -> OSError:
    """The error as python would have raised it."""
    if error.errno is not None:
        error.filename = os.fspath(path) if isinstance(path, _PATHS) else path
        if second is not None:
            error.filename2 = os.fspath(second)
    return error
