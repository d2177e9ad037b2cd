"""Lets the program go on past a refused call whose result it ignores, such as a message to a chat."""

import sys
from functools import wraps
from typing import Any

from miscast.runtime.interpreter.hooks import Around, wrap_on_import
from miscast.runtime.uploads.refusal import UploadRefused
from miscast.source.ownership import IS_USER_FILE, is_miscast_file
from miscast.source.sites import is_result_dropped, site_at

_VERBS = ("post", "put", "patch", "delete", "request")
_HTTPX = " ".join(f"{verb} Client.{verb}" for verb in _VERBS)
SKIPPABLE = {
    "requests": " ".join(f"{verb} Session.{verb}" for verb in _VERBS),
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "urllib.request": "urlopen",
    "boto3.s3.inject": " ".join(
        f"{owner}upload_{what}" for owner in ("", "bucket_", "object_") for what in ("file", "fileobj")
    ),
    "google.cloud.storage.blob": "Blob.upload_from_filename Blob.upload_from_file Blob.upload_from_string",
}


def install() -> None:
    for module, names in SKIPPABLE.items():
        wrap_on_import(module, names, skip_if_ignored)
    wrap_on_import("botocore.client", "ClientCreator._create_api_method", _skippable_method)


def _skippable_method(create: Around, /, *args: Any, **kwargs: Any) -> Around:
    method = create(*args, **kwargs)
    return wraps(method)(lambda *args, **kwargs: skip_if_ignored(method, *args, **kwargs))


def skip_if_ignored(call: Around, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return call(*args, **kwargs)
    except UploadRefused:
        caller = sys._getframe()
        while caller.f_back and is_miscast_file(caller.f_code.co_filename):
            caller = caller.f_back
        if IS_USER_FILE[caller.f_code.co_filename] and is_result_dropped(site_at(caller.f_code, caller.f_lasti, None)):
            return None
        raise
