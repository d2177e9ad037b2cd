"""Clients that speak no HTTP, and may connect because the name of a call says whether it writes."""

from functools import partial
from typing import Any, NoReturn

from miscast.runtime.interpreter.hooks import Around, arguments_of, wrap_on_import
from miscast.runtime.uploads.refusal import withhold
from miscast.runtime.uploads.skipping import skip_if_ignored
from miscast.runtime.uploads.sockets import judged


def _of(owner: str, methods: str) -> str:
    return " ".join(f"{owner}.{method}" for method in methods.split())


_MONGO = "a write to MongoDB"
# The module, its functions, and what the report calls them.
WRITERS = (
    ("smtplib", _of("SMTP", "sendmail send_message"), "a mail"),
    ("ftplib", _of("FTP", "storbinary storlines delete rename mkd rmd"), "a write over FTP"),
    (
        "paramiko",
        _of("SFTPClient", "put putfo remove unlink rename posix_rename mkdir rmdir symlink chmod chown utime truncate"),
        "a write over SFTP",
    ),
    ("paramiko", "SSHClient.exec_command " + _of("Channel", "exec_command invoke_shell"), "a command over SSH"),
    (
        "pymongo.collection",
        _of(
            "Collection",
            "bulk_write insert_one insert_many replace_one update_one update_many delete_one delete_many drop rename "
            "find_one_and_delete find_one_and_replace find_one_and_update create_index create_indexes drop_index",
        ),
        _MONGO,
    ),
    ("pymongo.database", _of("Database", "create_collection drop_collection"), _MONGO),
    ("pymongo", _of("MongoClient", "drop_database bulk_write"), _MONGO),
)
# By module, the functions that open their connections.
OPENERS = {
    "smtplib": "SMTP.connect",
    "ftplib": "FTP.connect FTP.ntransfercmd",
    "paramiko": "SSHClient.connect Transport.__init__ Agent.__init__",
    **dict.fromkeys(("pymongo.pool_shared", "pymongo.synchronous.pool", "pymongo.pool"), "_create_connection"),
}


def install() -> None:
    for module, names, what in WRITERS:
        wrap_on_import(module, names, partial(skip_if_ignored, partial(_refuse, what)))
    wrap_on_import("paramiko", "SFTPClient.open SFTPClient.file", _open_over_sftp)
    for module, names in OPENERS.items():
        wrap_on_import(module, names, judged)


def _refuse(what: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise withhold(what)


def _open_over_sftp(open_file: Around, /, *args: Any, **kwargs: Any) -> Any:
    if set(arguments_of(open_file, *args, **kwargs).get("mode", "r")) & set("wax+"):
        raise withhold("a write over SFTP")
    return open_file(*args, **kwargs)
