"""Installs each framework's adapter as soon as the program has imported the framework."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from miscast.frameworks.common import collector
from miscast.runtime.interpreter.imports import own_imports

if TYPE_CHECKING:
    from miscast.frameworks.common.protocol import Adapter, Host

ADAPTERS = {
    "torch": "miscast.frameworks.pytorch.adapter:PyTorchAdapter",
    "jax": "miscast.frameworks.jax.adapter:JaxAdapter",
    "tensorflow": "miscast.frameworks.tensorflow.adapter:TensorFlowAdapter",
    "keras": "miscast.frameworks.keras.adapter:KerasAdapter",
}


class Adapters:
    def __init__(
        self, host: "Host", guarded: Callable[[], AbstractContextManager[None]], on_framework: Callable[[], None]
    ) -> None:
        self.installed: list[Adapter] = []
        self.are_wanted = False
        self._host, self._guarded, self._on_framework = host, guarded, on_framework
        self._awaited: set[str] = set()

    def start(self) -> None:
        import wrapt

        self.are_wanted = True
        for framework, adapter in ADAPTERS.items():
            if adapter not in self._awaited:  # a session that was paused may still be waiting
                self._awaited.add(adapter)
                wrapt.register_post_import_hook(partial(self._install, adapter), framework)

    def stop(self) -> None:
        self.are_wanted = False
        while self.installed:
            with self._guarded():
                self.installed.pop().uninstall()

    def rank(self) -> int | None:
        for adapter in self.installed:
            if (rank := adapter.rank()) is not None:
                return rank
        text = os.environ.get("RANK", "")
        return int(text) if text.isdecimal() else None

    def _install(self, reference: str, framework: ModuleType) -> None:
        self._awaited.discard(reference)
        if not self.are_wanted:
            return
        module, _, name = reference.partition(":")
        # Importing an adapter makes no garbage, and a full collection of a framework's objects costs more than it does.
        with self._guarded(), own_imports(), collector.paused():
            adapter: Adapter = getattr(import_module(module), name)(self._host)
            try:
                adapter.install()
            except Exception:
                adapter.uninstall()  # half of the hooks would be worse than none
                raise
            self.installed.append(adapter)
        self._on_framework()
