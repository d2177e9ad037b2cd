"""Files written by `torch.save` and `torch.jit.save`, in the zip format and the one before it."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from miscast.artifacts.arrays import numpy_dtype
from miscast.artifacts.limits import (
    MAX_PICKLE_STEPS,
    Foreign,
    Malformed,
    check_count,
    check_depth,
    check_length,
    checked_shape,
    file_size,
    read_exactly,
)
from miscast.artifacts.pickles import Global, Instance, Persistent, fields_of, read_pickle
from miscast.model.stored import KeyPath, StoredTensor

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
TEXT_MAGIC = b"L%dL\n" % _LEGACY_MAGIC  # as pickle protocol 1 writes it
_STORAGE_DTYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Untyped": "uint8",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_MAX_INFLATION = 100
_MAGIC_BYTES = 32


class Contents(NamedTuple):
    tensors: list[StoredTensor]
    notes: tuple[str, ...] = ()
    is_complete: bool = True


def pickle_member(archive: zipfile.ZipFile) -> str | None:
    return next((name for name in archive.namelist() if name.partition("/")[2] == "data.pkl"), None)


def read_checkpoint(archive: zipfile.ZipFile, member: str) -> Contents:
    folder = member.removesuffix("data.pkl")
    walk = _Walk()
    walk.add(_read_member(archive, member, walk.references))
    if f"{folder}constants.pkl" in archive.namelist():  # TorchScript
        constants = _read_member(archive, f"{folder}constants.pkl", walk.references)
        before = len(walk.found)
        for index, value in enumerate(constants if isinstance(constants, tuple) else ()):
            walk.add(value, ("CONSTANTS", f"c{index}"))
        if len(walk.found) > before:
            walk.notes.add("`CONSTANTS` are tensors that were frozen or traced into the code, which loses their names")
    return walk.contents()


def read_legacy_checkpoint(file: BinaryIO) -> Contents:
    """Five pickles (magic number, version, system, object, storage keys) and then each storage after its length."""
    if not _starts_with_magic(file):
        raise Foreign("a plain pickle, not a checkpoint written by `torch.save`")
    walk = _Walk()
    _version, _system, root, keys = (read_pickle(file, walk.references) for _ in range(4))
    walk.add(root)
    dtypes = dict(filter(None, map(_storage, walk.references)))
    for key in keys.items if isinstance(keys, Instance) else ():
        if not isinstance(key, str) or key not in dtypes:
            break
        bits = re.search(r"\d{1,3}", dtypes[key])
        length = int.from_bytes(read_exactly(file, 8, "the tensors' data"), "little")
        end = file.tell() + length * (max(int(bits[0]) // 8, 1) if bits else 1)
        check_length(file_size(file), end)
        file.seek(end)
    return walk.contents()


def size_of(value: object) -> tuple[int, ...]:
    """A shape that was saved as a tuple or as a `torch.Size`."""
    match value:
        case Instance(Global(_, "Size"), (sizes,)):
            return checked_shape(sizes)
    return checked_shape(value)


def _starts_with_magic(file: BinaryIO) -> bool:
    """Reads only the start, since another file's first pickle may be all of it."""
    head = io.BytesIO(file.read(_MAGIC_BYTES))
    try:
        return read_pickle(head) == _LEGACY_MAGIC
    except Malformed:
        if file_size(file) < _MAGIC_BYTES:
            raise
        return False
    finally:
        file.seek(head.tell())


def _read_member(archive: zipfile.ZipFile, member: str, references: list[Persistent]) -> object:
    info = archive.getinfo(member)
    if info.file_size > max(_MAX_INFLATION * info.compress_size, 2**24):
        raise Malformed(f"its pickle expands more than the limit of {_MAX_INFLATION} times")
    if info.CRC == 0:  # saved after `set_crc32_options(False)`. zipfile checks only a member that has a CRC
        del info.CRC
    with archive.open(info) as file:
        return read_pickle(io.BufferedReader(file), references)  # type: ignore[type-var]


def _storage(value: object) -> tuple[str, str] | None:
    """The key and the dtype of a block of values."""
    match value:
        case Persistent(("storage", Global(_, storage), str(key), *_)):
            name = storage.removesuffix("Storage")
            return key, _STORAGE_DTYPES.get(name, name.lower())
    return None


class _Walk:
    def __init__(self) -> None:
        self.references: list[Persistent] = []
        self.found: list[StoredTensor] = []
        self.notes: set[str] = set()
        self._records: list[object] = []  # those that the tensors were made from
        self._closed: set[int] = set()  # containers being walked, and those known to hold no new tensor
        self._roots: list[object] = []  # kept alive, since `_closed` holds their parts' ids
        self._steps = 0

    def add(self, root: object, path: KeyPath = ()) -> None:
        self._roots.append(root)
        self._visit(root, path, 0)

    def contents(self) -> Contents:
        """Any object can pickle itself in a way of its own, so the walk is checked against the stored values."""
        missed = set(filter(None, map(_storage, self.references))) - set(_storages_under(self._records))
        if missed:
            self.notes.add("the count is too low: it also holds tensors as keys, or inside objects that hide them")
        if repeats := len(self._records) - len(set(map(_identity, self._records))):
            self.notes.add(f"the count includes {repeats:,} of the same tensors again under another name")
        return Contents(self.found, tuple(sorted(self.notes)), not missed)

    def _visit(self, value: object, path: KeyPath, depth: int) -> None:
        self._steps += 1
        if self._steps > MAX_PICKLE_STEPS:
            raise Malformed(f"holds more than the limit of {MAX_PICKLE_STEPS:,} values")
        if not isinstance(value, Instance | Persistent | tuple) or id(value) in self._closed:
            return
        check_depth(depth)
        if tensor := self._tensor(value, path, depth):
            self.found.append(tensor)
            if tensor.device:  # an array of objects may hold tensors that are no part of it
                self._records.append(value)
            check_count(len(self.found))
            return
        before = len(self.found)
        self._closed.add(id(value))
        for keys, child in _children(value):
            self._visit(child, (*path, *keys), depth + 1)
        # A dict or list saved under two names is listed under both. Objects refer to each other too freely for that.
        if len(self.found) > before and not (isinstance(value, Instance) and value.state and not value.entries):
            self._closed.remove(id(value))

    def _tensor(self, value: object, path: KeyPath, depth: int) -> StoredTensor | None:
        check_depth(depth)
        match value:
            case Persistent((_, _, _, str(device), length, *_)) if storage := _storage(value):
                return StoredTensor(path, storage[1], checked_shape([length]), device, "storage")
            case Instance(Global(_, "_reconstruct" | "_mareconstruct"), _, (_, shape, dtype, *_)):
                return StoredTensor(path, _array_dtype(dtype), checked_shape(shape))
            case Instance(Global(_, "_frombuffer"), (_, dtype, shape, *_)):
                return StoredTensor(path, _array_dtype(dtype), checked_shape(shape))
            case Instance(Global(module, name), tuple(arguments)) if module.startswith("torch"):
                return self._rebuilt(name, arguments, path, depth + 1)
        return None

    def _rebuilt(self, function: str, arguments: tuple[object, ...], path: KeyPath, depth: int) -> StoredTensor | None:
        """The tensor that one of torch's `_rebuild_*` functions would make from these arguments."""
        layout, device = "dense", None
        dtype = next((item.name for item in arguments if isinstance(item, Global) and item.module == "torch"), None)
        match function, arguments:
            case "_rebuild_parameter" | "_rebuild_parameter_with_state" | "Parameter", (data, *_):
                return self._tensor(data, path, depth)
            case "UninitializedParameter" | "UninitializedBuffer", _:
                return StoredTensor(path, "unknown", None, "cpu", "uninitialized")
            case "_rebuild_from_type" | "_rebuild_from_type_v2", (maker, kind, inner, *_):
                if isinstance(kind, Global) and kind.name in ("DTensor", "ShardedTensor"):
                    self.notes.add(f"a {kind.name} has its whole shape here, but only one rank's part of its values")
                return self._tensor(Instance(maker, inner), path, depth)
            case "_rebuild_meta_tensor_no_storage", (_, shape, *_) if dtype:
                return StoredTensor(path, dtype, checked_shape(shape), "meta")
            case "_rebuild_wrapper_subclass", (_, Global(_, name), shape, _, _, _, place, *_):
                return StoredTensor(path, name, checked_shape(shape), _device_name(place))
            case "_rebuild_device_tensor_from_numpy" | "_rebuild_device_tensor_from_cpu_tensor", (data, _, place, *_):
                shape, device = ..., _device_name(place)
            case "_rebuild_sparse_tensor", (_, (_, data, tuple() | Instance(Global(_, "Size")) as size, *_)) | (
                _,
                (_, _, data, size, *_),
            ):
                shape, layout = size_of(size), "sparse"
            case "_rebuild_nested_tensor", (data, *_):
                shape, layout = None, "ragged"
            case "_rebuild_njt", (fields,):
                data, shape, layout = fields_of(fields).get("values"), None, "ragged"
            case _, (Persistent() as data, _, shape, *_) if function.startswith("_rebuild_"):
                pass
            case _:
                return None
        if (held := self._tensor(data, path, depth)) is None:
            return None
        known_shape = held.shape if shape is ... else None if shape is None else checked_shape(shape)
        return StoredTensor(path, dtype or held.dtype, known_shape, device or held.device, layout)


def _array_dtype(value: object) -> str:
    match value:
        case Instance(Global(_, "dtype"), (str(code), *_)):
            return numpy_dtype(code)[0]
        case Instance(Global(_, "dtype"), (Global(_, name), *_)):  # from another package, such as ml_dtypes
            return name
        case Instance(Global(_, name)) if "stringdtype" in name.lower():
            return "string"
    return "unknown"


def _identity(record: object) -> object:
    """Equal for two names of one tensor. A state dict holds a tied weight as two views of the same values."""
    match record:
        case Instance(_, (Persistent() as data, int(offset), tuple(shape), tuple(stride), *_)) if all(
            isinstance(size, int) for size in shape + stride
        ):
            return _storage(data), offset, shape, stride
    return id(record)


def _storages_under(records: list[object]) -> Iterator[tuple[str, str]]:
    pending, seen = list(records), set()
    while pending:
        value = pending.pop()
        if storage := _storage(value):
            yield storage
        elif isinstance(value, Instance | tuple) and id(value) not in seen:
            seen.add(id(value))
            pending += (child for _, child in _children(value))


def _device_name(value: object) -> str | None:
    match value:
        case str(name) | Instance(_, (str(name),)):
            return name
        case Instance(_, (str(kind), int(index))):
            return f"{kind}:{index}"
    return None


def _children(value: object) -> Iterator[tuple[KeyPath, object]]:
    if isinstance(value, tuple):
        yield from (((index,), item) for index, item in enumerate(value))
    elif isinstance(value, Instance):
        match value:
            case Instance(Global("torch.jit._pickle", _), (container, *_)):  # a list or dict with its script type
                yield (), container
                return
        yield from (((index,), item) for index, item in enumerate(value.items))
        for position, (key, item) in enumerate(value.entries):
            # A module's tables are left out of the path, as they are from the keys of a state dict.
            name = key if isinstance(key, str | int) else f"<key {position}>"
            yield () if name in _MODULE_TABLES else (name,), item
        yield (), value.arguments
        yield (), value.state
