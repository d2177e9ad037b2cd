"""Which HTTP requests only read."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from miscast.runtime.uploads.refusal import withhold

SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "CONNECT", "PROPFIND"})
# Patterns for the whole path.
READING_PATHS = {
    "POST": (
        r".*/api/(models|datasets|spaces|kernels|buckets)/.+/paths-info(/[^/]+)?",  # the Hugging Face Hub
        r".*/api/validate-yaml",
        r".*/git-upload-pack",  # what `git fetch` asks for
        r".*/api/2\.0/mlflow/[\w/-]+/(search|get-latest-versions)",
        r"/v1/[\w.]+ApiService/(Get|List|Download)\w+",  # Kaggle
        r".*/oauth2/v[\d.]+/token",  # Azure and Google, whose refresh tokens stay valid
    ),
    "PUT": (r"/latest/api/token",),  # the credentials of an EC2 machine
}
GOOGLE_TOKEN_HOSTS = frozenset({"oauth2.googleapis.com", "sts.googleapis.com", "iamcredentials.googleapis.com"})
GOOGLE_TOKEN_PATH = r"(/v1)?/token|.*:generate(Access|Id)Token"
READING_AWS_OPERATION = r"(Get|BatchGet|List|Describe|AssumeRole)\w*|Query|Scan|SelectObjectContent"

# Clients are built on one another, and the lower ones see less of a request than the one that let it pass.
_passed = ContextVar("passed", default=False)


@contextmanager
def sending(method: str, url: str, host: str = "", body: object = None, aws_operation: str = "") -> Iterator[None]:
    """Raises unless the request only reads. `host` is for a `url` that is only a path."""
    method = method.upper()
    if method in SAFE_METHODS or _passed.get():
        yield
        return
    from urllib.parse import urlsplit

    parts = urlsplit(f"//{url}" if not host and "://" not in url else url)
    host = (parts.scheme and parts.hostname) or host or parts.hostname or "an unknown host"
    if not (_only_reads(method, host, parts.path, body) or re.fullmatch(READING_AWS_OPERATION, aws_operation)):
        raise withhold(f"a {method} request to {host}")
    token = _passed.set(True)
    try:
        yield
    finally:
        _passed.reset(token)


def _only_reads(method: str, host: str, path: str, body: object) -> bool:
    if method == "POST" and path.endswith("/info/lfs/objects/batch"):
        return _is_lfs_download(body)
    if method == "POST" and path.endswith(("/oauth/token", "/oauth2/token")):
        # A refresh may cancel the user's saved login, and the one that replaces it would be thrown away with the trial.
        return isinstance(body, str | bytes) and "refresh_token" not in repr(body)
    if method == "POST" and host in GOOGLE_TOKEN_HOSTS:
        return bool(re.fullmatch(GOOGLE_TOKEN_PATH, path))
    return any(re.fullmatch(pattern, path) for pattern in READING_PATHS.get(method, ()))


def _is_lfs_download(body: object) -> bool:
    import json

    try:
        return isinstance(body, str | bytes) and bool(json.loads(body)["operation"] == "download")
    except (ValueError, LookupError, TypeError):
        return False
