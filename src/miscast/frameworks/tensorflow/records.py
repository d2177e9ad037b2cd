"""Serialized data read as the wrong dtype: feature specs, CSV defaults, `decode_raw` and `parse_tensor`.

These fail inside a running pipeline, far from any line, so the lines are noted while it is built.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.experimental.ops import readers
from tensorflow.python.ops import gen_parsing_ops, parsing_ops

from miscast.frameworks.common import guard
from miscast.frameworks.common.lineage import Link
from miscast.frameworks.common.patches import Function, Patches
from miscast.frameworks.tensorflow import facts, failures, tags
from miscast.model import dtypes
from miscast.model.contracts import Component, Contract
from miscast.model.evidence import Evidence
from miscast.model.places import Span
from miscast.source.frames import Frame, user_stack
from miscast.source.positions import stack_of
from miscast.source.sites import Site, here_with_callers

SAMPLED_RECORDS = 8

_FEATURE = re.compile(r"(?:Key|Feature): ([^\s,]+?)[.,]? +(?:Index|Data types don't|Can't parse|Number of|\(data type)")
_FEATURE_TYPES = re.compile(r"Data type: (\w+) but expected type: (\w+)|Expected type: (\w+), Actual type: (\w+)")
_RESHAPE = re.compile(r"Input to reshape is a tensor with (\d+) values, but the requested shape has (\d+)")
_PARSED = re.compile(r"Type mismatch between parsed tensor \((\w+)\) and dtype \((\w+)\)")
# `decode_csv` gives the number of the record, and `CsvDataset` does not.
_FIELD = re.compile(r"Field (\d+) in record (\d+ )?is not a valid (int32|int64|float|double): (.*)")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_LISTS = {"int64_list": "int64", "float_list": "float32", "bytes_list": "string"}


@dataclass(frozen=True)
class _Parse:
    site: Site | None
    features: dict[str, tuple[str, Any]]  # the dtype, and the shape if it is fixed
    sample: bytes | None


_parses: deque[_Parse] = deque(maxlen=16)
_files: deque[Any] = deque(maxlen=8)  # datasets of records, which hold names and no data
_reshapes: deque[tuple[Site | None, Link, int | None]] = deque(maxlen=32)
_readers: deque[tuple[str, Site | None, list[str]]] = deque(maxlen=96)  # each with the dtypes of its results


def install(patches: Patches) -> None:
    patches.wrap(parsing_ops, "_parse_example_raw", _note_parse)
    patches.wrap(tf.data.TFRecordDataset, "__init__", _note_file)
    patches.wrap(gen_parsing_ops, "decode_csv", _decode_csv)
    patches.wrap(readers.CsvDatasetV2, "__init__", _note_csv_dataset)
    for kept in (_parses, _files, _reshapes, _readers):
        patches.on_undo(kept.clear)


def observe(operation: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
    """An operation was added to a graph."""
    if operation == "Reshape" and (decoded := _decoding_of(inputs[0])) is not None:
        _reshapes.append((here_with_callers(), decoded, outputs[0].shape.num_elements()))
    elif operation == "ParseTensor":
        _readers.append(("parse_tensor", here_with_callers(), [outputs[0].dtype.name]))


def examine(error: BaseException) -> Evidence | None:
    with guard.investigating():
        found = _about_error(str(error)) if isinstance(error, tf.errors.OpError) else None
        return found and replace(found, message=str(error))
    return None


def _about_error(text: str) -> Evidence | None:
    if field := _FIELD.search(text):
        return _about_a_field(text, _only_reader("decode_csv" if field[2] else "CsvDataset", int(field[1]), field[3]))
    if key := _FEATURE.search(text):
        return _about_features(key[1], text)
    if (sizes := _RESHAPE.search(text)) is not None:
        for site, decoded, _ in (each for each in reversed(_reshapes) if each[2] in (None, int(sizes[2]))):
            return _about_bytes(text, stack_of(site), decoded, _stored_bytes())
    if (kinds := _PARSED.search(text)) and (stack := _only_reader("parse_tensor", 0, kinds[2])):
        actual, declared = (tf.as_dtype(name).name for name in kinds.groups())
        contract = Contract("serialized tensor", stack[0], (Component((), declared, actual),))
        return failures.misdeclared(contract, "parse", stack)
    return None


def _only_reader(kind: str, column: int, dtype: str) -> tuple[Span, ...]:
    """Its stack. Empty if several readers could have raised the error."""
    wanted = (kind, [tf.as_dtype(dtype).name])
    stacks = [stack_of(site) for name, site, gives in tuple(_readers) if (name, gives[column : column + 1]) == wanted]
    return stacks[-1] if len({stack[:1] for stack in stacks}) == 1 else ()


def misread_bytes(text: str, tensor: Any, frames: list[Frame]) -> Evidence | None:
    """Evidence about an eager `reshape` that failed because its input was decoded with the wrong width."""
    decoded = _decoding_of(tensor)
    if decoded is None or tf.is_symbolic_tensor(tensor):
        return None
    sample = [tensor.numpy().tobytes()] if tags.link_of(tensor) is decoded else []
    return _about_bytes(text, user_stack(frames), decoded, iter(sample))


def _note_parse(parse: Function, serialized: Any, names: Any, params: Any, name: Any) -> Any:
    with guard.investigating():
        dense = zip(params.dense_keys, params.dense_types, params.dense_shapes, strict=True)
        features = {key: (dtype.name, shape) for key, dtype, shape in dense}
        varying = zip(
            params.sparse_keys + params.ragged_keys, params.sparse_types + params.ragged_value_types, strict=True
        )
        features |= {key: (dtype.name, None) for key, dtype in varying}
        given = np.ravel(np.asarray(serialized, object)) if tf.executing_eagerly() else ()
        _parses.append(_Parse(here_with_callers(), features, next(iter(given), None)))
    try:
        return parse(serialized, names, params, name)
    except (TypeError, tf.errors.InvalidArgumentError, tf.errors.NotFoundError) as error:
        if not failures.was_submitted(error):
            failures.submit(error, _about_impossible_features)
        raise


def _about_impossible_features(frames: list[Frame]) -> Evidence | None:
    """Records have one dtype for integers and one for floats."""
    parse = _parses[-1]
    components = tuple(
        Component((key,), dtype, dtype if dtype == "string" else "float32" if dtypes.is_float(dtype) else "int64")
        for key, (dtype, _) in sorted(parse.features.items())
    )
    stack = stack_of(parse.site)
    return failures.misdeclared(Contract("records", stack[0], components), "parse", stack) if stack else None


def _note_file(initialise: Callable[..., None], dataset: Any, *args: Any, **kwargs: Any) -> None:
    initialise(dataset, *args, **kwargs)
    if tf.executing_eagerly():
        _files.append(dataset)


def _records() -> Iterator[bytes]:
    for dataset in reversed(_files):
        with suppress(tf.errors.OpError):
            yield from list(dataset.take(SAMPLED_RECORDS).as_numpy_iterator())


def _features_in(record: bytes) -> dict[str, Any]:
    """The lists of an `Example`, by key; empty if the record is none."""
    from google.protobuf.message import DecodeError

    try:
        stored = tf.train.Example.FromString(record).features.feature
    except DecodeError:
        return {}
    kinds = {key: stored[key].WhichOneof("kind") for key in stored}
    return {key: (_LISTS[kind], getattr(stored[key], kind).value) for key, kind in kinds.items() if kind}


def _about_features(key: str, text: str) -> Evidence | None:
    for parse in (each for each in reversed(_parses) if key in each.features):
        samples = [_features_in(record) for record in ([parse.sample] if parse.sample else _records())]
        samples = [sample for sample in samples if key in sample] or _from_message(key, parse, text)
        components = tuple(_feature(name, *parse.features[name], samples) for name in sorted(parse.features))
        if (stack := stack_of(parse.site)) and not all(each.fits for each in components):
            return failures.misdeclared(Contract("records", stack[0], components), "parse", stack)
    return None


def _from_message(key: str, parse: _Parse, text: str) -> list[dict[str, Any]]:
    named = {tf.as_dtype(name).name for found in _FEATURE_TYPES.findall(text) for name in found if name}
    return [{key: (dtype, None)} for dtype in named - {parse.features[key][0]}]


def _feature(key: str, declared: str, shape: Any, samples: list[dict[str, Any]]) -> Component:
    stored = [sample[key] for sample in samples if key in sample]
    lengths = {len(values) for _, values in stored if values is not None}
    size = tf.TensorShape(shape).num_elements()
    if size is None or lengths <= {size}:
        return Component((key,), declared, stored[0][0] if stored else declared)
    actual_shape = (lengths.pop(),) if len(lengths) == 1 else (None, None)
    return Component((key,), declared, stored[0][0], facts.shape_of(tf.TensorSpec(shape)), actual_shape)


def _decoding_of(tensor: Any) -> Link | None:
    chain = tags.link_of(tensor)
    while chain is not None and chain.operation != "DecodeRaw":
        chain = chain.parent
    return chain


def _stored_bytes() -> Iterator[bytes]:
    for record in _records():
        lists = [values for dtype, values in _features_in(record).values() if dtype == "string"]
        yield from [value for values in lists for value in values] or [record]


def _about_bytes(text: str, stack: tuple[Any, ...], decoded: Link, samples: Iterator[bytes]) -> Evidence | None:
    """The ratio of the counts gives the true width, and the bytes tell floats from integers."""
    sizes, declared = _RESHAPE.search(text), decoded.dtype
    if sizes is None or not decoded.stack():
        return None
    length = int(sizes[1]) * tf.as_dtype(declared).size
    width, rest = divmod(length, int(sizes[2]) or length + 1)
    if rest or width not in (1, 2, 4, 8):
        return None
    sample = next((each for each in samples if len(each) == length), None)
    is_float = _looks_like_floats(sample, width) if sample else dtypes.is_float(declared) and width > 1
    actual = "uint8" if width == 1 else f"{'float' if is_float else 'int'}{8 * width}"
    is_certain = sample is not None and width != 2 and (width == 1 or is_float or _looks_like_integers(sample, width))
    contract = Contract("bytes", decoded.stack()[0], (Component((), declared, actual),), is_certain=is_certain)
    return failures.misdeclared(contract, "parse", stack)


def _looks_like_floats(sample: bytes, width: int) -> bool:
    """Other data, read as floats, gives absurd exponents."""
    magnitudes = np.abs(np.frombuffer(sample, f"f{width}").astype(np.float64)) if width > 1 else np.zeros(1)
    nonzero = magnitudes[magnitudes != 0]
    return bool(nonzero.size and np.all((nonzero > 1e-12) & (nonzero < 1e12)) and np.median(nonzero) > 1e-6)


def _looks_like_integers(sample: bytes, width: int) -> bool:
    return bool(np.all(np.abs(np.frombuffer(sample, f"i{width}").astype(np.float64)) < 2 ** (6 * width)))


def _decode_csv(decode: Function, /, *args: Any, **kwargs: Any) -> Any:
    try:
        columns = decode(*args, **kwargs)
    except tf.errors.InvalidArgumentError as error:
        text = str(error)
        failures.submit(error, lambda frames: _about_a_field(text, user_stack(frames)))
        raise
    if not tf.executing_eagerly():
        _readers.append(("decode_csv", here_with_callers(), [each.dtype.name for each in columns]))
    return columns


def _note_csv_dataset(initialise: Callable[..., None], dataset: Any, /, *args: Any, **kwargs: Any) -> None:
    initialise(dataset, *args, **kwargs)
    _readers.append(("CsvDataset", here_with_callers(), [spec.dtype.name for spec in dataset._element_spec]))


def _about_a_field(text: str, stack: tuple[Span, ...]) -> Evidence | None:
    found = _FIELD.search(text)
    if found is None or not stack:
        return None
    field = found[4].partition("[Op:")[0].strip()
    component = Component((int(found[1]),), tf.as_dtype(found[3]).name, _dtype_for(field))
    number = None if component.actual == "string" else field
    return failures.misdeclared(Contract("csv", stack[0], (component,)), "parse", stack, field=number)


def _dtype_for(field: str) -> str:
    """The narrowest dtype, after int32, that keeps every digit of the field."""
    if not _NUMBER.fullmatch(field):
        return "string"
    if field.lstrip("+-").isdigit():
        return "int64" if abs(int(field)) < 2**63 else "string"
    is_small = abs(float(field)) < 2**24
    return "float32" if is_small and float(str(np.float32(field))) == float(field) else "float64"
