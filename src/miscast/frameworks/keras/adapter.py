"""Puts the hooks into Keras, and takes them out again."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import keras

from miscast.frameworks.common import active, pretence, whole_passes
from miscast.frameworks.common import steps as counting
from miscast.frameworks.common.protocol import Adapter
from miscast.model.evidence import Evidence
from miscast.model.shortfalls import Shortfall


class KerasAdapter(Adapter):
    _inputs: Any = None

    def install(self) -> None:
        if not getattr(keras, "__version__", "").startswith("3."):
            return
        active.serve(self._host)
        from keras.src.trainers.epoch_iterator import EpochIterator

        from miscast.frameworks.keras import declarations, scaling, shape_errors
        from miscast.frameworks.keras.inputs import Inputs

        settings, patches = self._host.settings, self._patches
        if settings.recorded_calls is not None:
            from miscast.frameworks.keras import results

            results.install(patches)
        if settings.track:
            self._inputs = Inputs()
            self._inputs.install(patches)
            declarations.install(patches)
            shape_errors.install(patches)
            scaling.install(patches)
        if pretence.is_wanted() and keras.backend.backend() == "tensorflow":
            from miscast.frameworks.keras import auto_jit

            auto_jit.install(patches)
        if settings.watches_steps:
            from miscast.frameworks.keras import steps

            steps.install(patches)
        if (limit := settings.max_batches) is not None:
            planned = EpochIterator.num_batches.fget
            patches.wrap(EpochIterator, "_enumerate_iterator", partial(_short_epoch, limit, planned))
            patches.set(EpochIterator, "num_batches", property(partial(_short_length, limit, planned)))
            patches.wrap(keras.Model, "predict", whole_passes.during)

    def examine(self, error: BaseException) -> Evidence | None:
        if self._inputs is None:
            return None
        from miscast.frameworks.keras import shape_errors

        return self._inputs.examine(error) or shape_errors.examine(error)


def _short_length(limit: int, planned: Callable[[Any], int | None], epoch: Any) -> int | None:
    length = planned(epoch)
    return length if whole_passes.are_wanted else length and min(length, limit)


def _short_epoch(
    limit: int, planned: Callable[[Any], int | None], enumerate_steps: Callable[[Any], Iterator[Any]], epoch: Any
) -> Iterator[Any]:
    steps, executions = enumerate_steps(epoch), -(-limit // epoch.steps_per_execution)
    cut: Callable[[Shortfall], None] = active.host.cut_pass
    for done, step in enumerate(islice(steps, None if whole_passes.are_wanted else executions), 1):
        yield step
        if done < executions and not whole_passes.are_wanted and counting.current().is_late:
            executions, cut = done, counting.current().cut_late_pass
            break
    if getattr(steps, "gi_frame", None) is not None:  # cut short, so Keras has not ended the epoch itself
        batches, data = executions * epoch.steps_per_execution, epoch.data_adapter
        if (all_batches := planned(epoch)) is None or all_batches > batches:
            rows = data.batch_size and data.batch_size * batches
            cut(Shortfall(batches, rows, all_batches, getattr(data, "_num_samples", None)))
        epoch._current_iterator = None  # or, with `steps_per_epoch`, the next epoch would go on with this one's data
        epoch.data_adapter.on_epoch_end()
