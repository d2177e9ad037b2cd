"""The error that takes the place of an upload, and what the report says of it."""

import errno
from collections.abc import Callable
from typing import NoReturn

Refuse = Callable[[BaseException, str], None]

_refuse: Refuse | None = None


class UploadRefused(RuntimeError):
    """Not an `OSError`, which clients take for a passing fault of the network and retry for minutes."""


class ConnectionWithheld(ConnectionRefusedError, PermissionError):
    """A program that can do without a server has a handler for this, and goes on."""


def report_to(refuse: Refuse) -> None:
    global _refuse
    _refuse = refuse


def excuse(error: BaseException, message: str) -> None:
    if _refuse:
        _refuse(error, f"{message}, because a trial uploads nothing unless `--allow-uploads` is given")


def withhold(what: str) -> UploadRefused:
    """Report that `what` was not sent. It must hold no path, query or credential."""
    error = UploadRefused(f"{what} was not sent in this miscast trial")
    excuse(error, f"{what} was not sent")
    return error


def refused_connection(peer: str, client: str | None = None) -> str:
    whose = f" of `{client}`" if client else ""
    return (
        f"a connection{whose} to {peer} was refused, since a trial cannot tell what it would send; "
        "`--allow-uploads` lets it out"
    )


def refuse_connection(peer: str) -> OSError:
    error = ConnectionWithheld(errno.EACCES, f"this miscast trial refused the connection to {peer}")
    if _refuse:
        _refuse(error, refused_connection(peer))
    return error


def refuse_remote_write(address: str) -> NoReturn:
    """For an address such as `s3://bucket/key`. Even the bucket may come from the program's arguments."""
    scheme, separator, _ = address.partition("://")
    raise withhold(f"a write to {scheme}:// storage" if separator and scheme.isalnum() else "a write to remote storage")
