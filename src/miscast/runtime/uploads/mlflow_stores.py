"""MLflow has no offline mode, so a folder takes the place of a remote store."""

import os
from functools import cached_property, partial
from typing import Any

from miscast.runtime.interpreter.hooks import Around
from miscast.runtime.uploads.refusal import excuse

FOLDER = "mlruns-offline"
REGISTRIES = ("mlflow.tracking_store", "mlflow.model_registry_store")
# How a model or an artifact is found, in order to download it.
LOOKUPS = ("get_run", "get_logged_model", "get_registered_model", "get_model_version", "get_latest_versions")


def local_builder(get_builder: Around, registry: Any, /, store_uri: str) -> Around:
    from pathlib import Path
    from urllib.parse import urlsplit

    builder: Around = get_builder(registry, store_uri)
    scheme = urlsplit(store_uri).scheme.partition("+")[0]
    is_local = scheme in ("file", "sqlite") or (len(scheme) < 2 and not store_uri.startswith("databricks"))
    if is_local or registry.group_name not in REGISTRIES:
        return builder

    def build(**arguments: Any) -> _LocalStore:
        os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
        folder = Path(FOLDER).absolute().as_uri()
        return _LocalStore(get_builder(registry, folder)(store_uri=folder), partial(builder, **arguments))

    return build


class _LocalStore:
    def __init__(self, local: Any, build_remote: Around) -> None:
        self._local, self._build_remote = local, build_remote

    @cached_property
    def _remote(self) -> Any:
        return self._build_remote()

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(object.__getattribute__(self, "_local"), name)
        return partial(self._call, name) if callable(attribute) else attribute

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return getattr(self._local, name)(*args, **kwargs)
        except Exception as error:
            if getattr(error, "error_code", None) != "RESOURCE_DOES_NOT_EXIST":
                raise
            if not name.startswith(LOOKUPS):
                excuse(error, "MLflow could not use an experiment or a run of its server")
                raise
        return getattr(self._remote, name)(*args, **kwargs)
