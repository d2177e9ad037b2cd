"""Puts the hooks into TensorFlow, and takes them out again."""

import tensorflow as tf

from miscast.frameworks.common.active import serve
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.common.protocol import Host
from miscast.frameworks.tensorflow import (
    autograph,
    callbacks,
    control_flow,
    csv_fields,
    datasets,
    failures,
    generators,
    joins,
    operations,
    operators,
    padding,
    postmortem,
    records,
    saves,
    signatures,
    stacks,
    tensor_arrays,
    tracing,
)
from miscast.model.evidence import Evidence

_OF_COMPUTATION = (stacks, operations, operators, tracing, control_flow, joins, postmortem)
_OF_DECLARATIONS = (saves, generators, callbacks, records, csv_fields, signatures, padding, tensor_arrays)


class TensorFlowAdapter:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._patches = Patches()

    def install(self) -> None:
        """Runs no operation and lists no device, because either would lock the program's device settings."""
        serve(self._host)
        settings = self._host.settings
        device = "default" if tf.test.is_built_with_gpu_support() else "cpu"
        self._host.describe_run({"tensorflow": tf.__version__}, device, False)
        autograph.install(self._patches)
        if settings.max_batches is not None:
            from miscast.frameworks.tensorflow import passes

            passes.limit(self._patches, settings.max_batches)
        if settings.recorded_calls is not None:
            from miscast.frameworks.tensorflow import results

            results.install(self._patches)
        if settings.track:
            for watcher in (datasets, *_OF_COMPUTATION, *_OF_DECLARATIONS):
                watcher.install(self._patches)

    def uninstall(self) -> None:
        self._patches.undo()
        failures.forget()

    def examine(self, error: BaseException) -> Evidence | None:
        return saves.examine(error) or records.examine(error) or postmortem.examine(error)

    def rank(self) -> int | None:
        return None
