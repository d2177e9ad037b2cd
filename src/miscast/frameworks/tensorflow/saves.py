"""Compares the `element_spec` given to `Dataset.load` with what the files hold, which TensorFlow never does."""

import os
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import load_op

from miscast.artifacts.limits import UnreadableFile
from miscast.artifacts.tfdata import read_saved_dataset
from miscast.frameworks.common import active, guard, wordings
from miscast.frameworks.common.patches import Function, Patches
from miscast.frameworks.tensorflow import datasets, facts
from miscast.model.contracts import Component, Contract
from miscast.model.evidence import Evidence
from miscast.model.facts import Declared, MisreadKeys, UnfinishedSave, WrongDeclaration
from miscast.model.places import Span
from miscast.model.stored import SavedDataset
from miscast.source.files import SourceFile
from miscast.source.frames import live_frames, nearest_user_frame, traceback_frames, user_stack
from miscast.source.handlers import is_caught
from miscast.source.syntax import called_import, is_plain_reference

_LOAD = re.compile(r"\.(Dataset|experimental)\.load$")
_suspects: deque[Evidence] = deque(maxlen=64)  # a wrong spec fails only when an element is read


def install(patches: Patches) -> None:
    patches.wrap(load_op, "_load", _load)
    patches.on_undo(_suspects.clear)


def examine(error: BaseException) -> Evidence | None:
    reading = wordings.stated_by(error) if _suspects or isinstance(error, tf.errors.OpError) else None
    if reading is None:
        return None
    for evidence in chain(tuple(_suspects), _loaded_before_us(error)):
        assert isinstance(evidence.facts, Declared)
        for each in evidence.facts.contract.components:
            is_named = each.declared != each.actual and {each.declared, each.actual} == {reading.got, reading.wanted}
            if (is_named and reading.kind == "spec") or (not each.shape_fits and reading.fault == "declared-shape"):
                return replace(evidence, message=str(error).strip())
    return None


def _loaded_before_us(error: BaseException) -> Iterator[Evidence]:
    """A notebook may load miscast after the dataset, which is then found from the names in the failed statement."""
    frames = traceback_frames(error.__traceback__)
    frame = nearest_user_frame(frames)
    if frame is None or frame.code is None:
        return
    named = (frame.look_up(part.node) for part in frame.code.walk() if is_plain_reference(part.node))
    pending = [each for each in named if isinstance(each, tf.data.Dataset)]
    while pending:
        dataset = pending.pop()
        pending += dataset._inputs()
        if isinstance(dataset, load_op._LoadDataset) and (saved := _read(dataset._path)):
            call = _call_that_loads(frame.code.file, dataset._path)
            stack = (call,) if call else user_stack(frames)
            if evidence := _evidence_of(saved, dataset.element_spec, stack, call):
                yield evidence


def _call_that_loads(file: SourceFile, path: Any) -> Span | None:
    calls = [code for code in file.walk() if _LOAD.search(called_import(code))]
    naming = [call for call in calls if os.fsdecode(path) in call.text]
    return naming[-1].span if naming else calls[0].span if len(calls) == 1 else None


def _load(load: Function, path: Any, element_spec: Any, *args: Any, **kwargs: Any) -> Any:
    with guard.investigating():
        element_spec = _checked(path, element_spec)
    return load(path, element_spec, *args, **kwargs)


def _checked(path: Any, spec: Any) -> Any:
    """The spec to load with: the true one, if the given one is wrong and the run is to go on."""
    if (saved := _read(path)) is None:
        return spec
    stack = user_stack(live_frames())
    if not saved.finalized:
        active.host.judge(Evidence(UnfinishedSave(), "load", stack, framework="tensorflow"))
    if (evidence := _evidence_of(saved, spec, stack, next(iter(stack), None))) is None:
        return spec
    assert isinstance(evidence.facts, Declared)
    contract, is_misread = evidence.facts.contract, isinstance(evidence.facts, MisreadKeys)
    fails = not all(each.fits for each in contract.components)
    if not fails:
        if is_misread:
            active.host.judge(evidence)
        return spec
    _suspects.append(evidence)
    if not active.host.settings.keep_going or is_misread:
        return spec
    if is_caught(tf.errors.InvalidArgumentError, live_frames()):
        return spec
    if active.host.judge(evidence, ValueError(f"the element_spec does not describe {path}")) is None:
        return spec
    _suspects.pop()
    true = (tf.TensorSpec(c.declared_shape if c.shape_fits else c.actual_shape, c.actual) for c in contract.components)
    return tf.nest.pack_sequence_as(spec, list(true))


def _read(path: Any) -> SavedDataset | None:
    try:
        return read_saved_dataset(os.fsdecode(path))
    except (UnreadableFile, TypeError):  # remote, a distributed snapshot, or about to fail with its own error
        return None


def _evidence_of(saved: SavedDataset, spec: Any, stack: tuple[Span, ...], call: Span | None) -> Evidence | None:
    declared = list(datasets.leaves(spec))
    if not saved.finalized or not declared or not all(isinstance(each, tf.TensorSpec) for _, each in declared):
        return None
    contract = Contract("saved dataset", call, _compared(declared, saved), _paths(saved))
    fails = not all(each.fits for each in contract.components)
    found = MisreadKeys(contract, fails) if _is_misread(contract, saved) else WrongDeclaration(contract)
    return Evidence(found, "load", stack, framework="tensorflow")


def _paths(saved: SavedDataset) -> tuple[Any, ...]:
    return tuple(each.path for each in saved.components) if saved.has_structure else ((),) * len(saved.components)


def _compared(declared: list[tuple[Any, Any]], saved: SavedDataset) -> tuple[Component, ...]:
    """Records are read in order, whatever the keys are called."""
    stored = [saved.components[at % len(saved.components)] for at in range(len(declared))]
    return tuple(
        Component(path, spec.dtype.name, each.dtype, facts.shape_of(spec), each.shape if saved.has_structure else None)
        for (path, spec), each in zip(declared, stored, strict=True)
    )


def _is_misread(contract: Contract, saved: SavedDataset) -> bool:
    """Whether a component is left out, or a key that was saved would be given another's data."""
    declared, stored = [each.path for each in contract.components], contract.stored_paths
    if len(declared) != len(stored):
        return True
    return saved.has_structure and any(
        ours != theirs and ours in stored for ours, theirs in zip(declared, stored, strict=True)
    )
