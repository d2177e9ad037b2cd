"""A folder written by `Dataset.save` or `snapshot`, read without TensorFlow in time that does not grow with it."""

import glob
import os
from dataclasses import dataclass, field
from itertools import islice

from miscast.artifacts.limits import ForeignFile, Malformed, UnreadableFile, file_size, read_exactly, reading
from miscast.artifacts.protobuf import Message
from miscast.artifacts.tfrecords import BudgetSpent, Compression, Record, compression_of, records
from miscast.artifacts.tfspec import dtype_name, flat_source, read_structure
from miscast.model.stored import SavedDataset, Shape, StoredTensor

METADATA_FILE = "snapshot.metadata"
SPEC_FILE = "dataset_spec.pb"

_GRAPH_HASH, _RUN_ID, _DTYPES, _COUNT, _FINALIZED = 1, 2, 5, 6, 1000
_SAMPLED_RECORDS = 1000
_SAMPLED_SHARDS = 4
_SMALL_SHARD_BYTES = 2**16


@dataclass
class _Sample:
    compression: Compression = None
    shards: list[list[Record]] = field(default_factory=list)  # the first records of each of the first shards
    is_whole: bool = True


def read_saved_dataset(folder: str | os.PathLike[str]) -> SavedDataset:
    """The true structure of a save. Raises UnreadableFile if the folder is not one, or is damaged."""
    folder = os.fspath(folder)
    if not os.path.exists(os.path.join(folder, METADATA_FILE)):
        cause = f"not a saved tf.data dataset: it has no {METADATA_FILE}" if os.path.isdir(folder) else "no such folder"
        raise UnreadableFile(f"{folder}: {cause}")
    if os.path.isdir(os.path.join(folder, "streams")):
        raise ForeignFile(f"{folder}: a distributed tf.data snapshot, which `inspect` does not read")
    run_id, dtypes, count, is_snapshot = _read_metadata(os.path.join(folder, METADATA_FILE))
    structure = _read_spec(os.path.join(folder, SPEC_FILE), dtypes)
    # Saving twice to one path leaves the earlier run's folder behind.
    shards = sorted(glob.glob(os.path.join(glob.escape(os.path.join(folder, run_id)), "*.shard", "*.snapshot")))
    if count and not shards:
        raise UnreadableFile(f"{folder}: the folder {run_id}, which should hold its {count:,} elements, has no shards")
    sample = _sample(shards, len(dtypes), finalized=count is not None)
    if count and dtypes:
        _check_complete(folder, shards, sample, count, len(dtypes), structure[0] if structure else None)
    if structure is None:
        components = _sampled_components(dtypes, sample)
    components, source = structure or (components, flat_source(components))
    finalized = count is not None
    if count == 0 and (is_snapshot or any(sample.shards)):  # the writer did not record it
        is_known = sample.is_whole and shards and dtypes
        count = sum(len(found) // len(dtypes) for found in sample.shards) if is_known else None
    return SavedDataset(components, structure is not None, source, sample.compression, finalized, count, is_snapshot)


def _read_metadata(path: str) -> tuple[str, list[str], int | None, bool]:
    with reading(path) as file:
        if not file_size(file):
            raise Malformed("the file is empty")
        metadata = Message(read_exactly(file, file_size(file), "the metadata"))
        run_id = metadata.text(_RUN_ID)
        if not run_id.isalnum() or _DTYPES not in metadata:
            raise Malformed("truncated, or not written by `tf.data.Dataset.save`")
        dtypes = [dtype_name(code) for code in metadata.integers(_DTYPES)]
        count = metadata.integer(_COUNT) if metadata.integer(_FINALIZED) else None
        return run_id, dtypes, count, _GRAPH_HASH in metadata


def _read_spec(path: str, dtypes: list[str]) -> tuple[tuple[StoredTensor, ...], str] | None:
    if not os.path.exists(path):
        return None
    with reading(path) as file:
        if not file_size(file):
            raise Malformed("the file is empty")
        components, source = read_structure(read_exactly(file, file_size(file), "the spec"))
        if all(tensor.layout == "dense" for tensor in components) and [t.dtype for t in components] != dtypes:
            raise Malformed(f"its dtypes are not those in {METADATA_FILE}, so the two come from different saves")
        return components, source


def _sample(shards: list[str], width: int, *, finalized: bool) -> _Sample:
    sample = _Sample(is_whole=len(shards) <= _SAMPLED_SHARDS)
    limit = max(_SAMPLED_RECORDS, min(width, 10 * _SAMPLED_RECORDS))
    for path in shards[:_SAMPLED_SHARDS]:
        found: list[Record] = []
        sample.shards.append(found)
        with reading(path) as file:
            try:
                compression = compression_of(file)
                sample.compression = sample.compression or compression
                for record in islice(records(file, compression), limit):
                    found.append(record)
            except BudgetSpent:
                sample.is_whole = False
                break
            except Malformed:
                if finalized:  # the shards of an unfinished save end wherever the writer stopped
                    raise
            is_large = file_size(file) > _SMALL_SHARD_BYTES
        if len(found) == limit or (is_large and len(shards) > 1):
            sample.is_whole = False
            break
    return sample


def _check_complete(
    folder: str, shards: list[str], sample: _Sample, count: int, width: int, components: tuple[StoredTensor, ...] | None
) -> None:
    """Count the elements where that is cheap: when all were sampled, or when each takes the same number of bytes."""
    if sample.is_whole:
        stored = sum(len(found) // width for found in sample.shards)
    elif sample.compression is None and components and all(map(_has_fixed_size, components)) and sample.shards[0]:
        sizes = map(os.path.getsize, filter(os.path.exists, shards))  # a link may be broken
        stored = sum(sizes) // sum(record.size for record in sample.shards[0][:width])
    else:
        return
    if stored < count:
        raise UnreadableFile(f"{folder}: truncated: its shards hold {stored:,} of its {count:,} elements")


def _has_fixed_size(tensor: StoredTensor) -> bool:
    is_numeric = tensor.layout == "dense" and tensor.dtype not in ("string", "variant")
    return is_numeric and tensor.shape is not None and None not in tensor.shape


def _sampled_components(dtypes: list[str], sample: _Sample) -> tuple[StoredTensor, ...]:
    components = []
    for index, dtype in enumerate(dtypes):
        shapes = {record.shape for found in sample.shards for record in found[index :: len(dtypes)]}
        shape = _common_shape(shapes)
        if shape and not sample.is_whole:
            shape = (None, *shape[1:])  # a later batch or sequence may be of another length
        components.append(StoredTensor((index,) if len(dtypes) > 1 else (), dtype, shape))
    return tuple(components)


def _common_shape(shapes: set[Shape | None]) -> Shape | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or len({len(shape) for shape in known}) != 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*known, strict=True))
