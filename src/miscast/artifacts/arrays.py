"""Files of bare arrays, from their headers: `.npy`, `.npz` and `.safetensors`."""

import ast
import json
import math
import re
import warnings
import zipfile
from typing import IO, BinaryIO

from miscast.artifacts.limits import Malformed, check_count, check_length, checked_shape, file_size, read_exactly
from miscast.model.stored import KeyPath, StoredTensor

NPY_MAGIC = b"\x93NUMPY"

_MAX_NPY_HEADER_BYTES = 2**16
_DESCRIPTOR = re.compile(r"[<>|=]?([biufcSUVOMm])(\d{0,10})(\[\w+\])?", re.ASCII)
_NUMBERS = {"i": "int", "u": "uint", "f": "float", "c": "complex", "M": "datetime", "m": "timedelta", "V": "void"}
_OTHERS = {"b": "bool", "S": "bytes", "U": "string", "O": "object"}

_SAFETENSORS_DTYPE = re.compile(r"(BF|F|I|U|C)(\d+(?:_\w+)?)")
_FAMILIES = {"BF": "bfloat", "F": "float", "I": "int", "U": "uint", "C": "complex"}
_IRREGULAR = {"BOOL": "bool", "F8_E4M3": "float8_e4m3fn", "F8_E8M0": "float8_e8m0fnu", "F4": "float4_e2m1fn"}


def read_npy(file: IO[bytes], size: int, path: KeyPath = ()) -> list[StoredTensor]:
    """The array, or one entry for each field of a structured array."""
    magic = read_exactly(file, len(NPY_MAGIC) + 2, "the header")
    if not magic.startswith(NPY_MAGIC) or magic[-2] not in (1, 2, 3):
        raise Malformed("not a NumPy array, or one of an unknown version")
    length = int.from_bytes(read_exactly(file, 2 if magic[-2] == 1 else 4, "the header"), "little")
    if length > _MAX_NPY_HEADER_BYTES:
        raise Malformed(f"the header is larger than the limit of {_MAX_NPY_HEADER_BYTES >> 10} KiB")
    text = read_exactly(file, length, "the header").decode("utf-8" if magic[-2] == 3 else "latin-1", "replace")
    header = _literal(text)
    if not isinstance(header, dict):
        raise Malformed("damaged: the array's header is invalid")
    fields = _fields(header.get("descr"), path, checked_shape(header.get("shape")))
    if all(tensor.dtype != "object" for tensor, _ in fields):  # objects are pickled, to a size that is not recorded
        check_length(size, file.tell() + sum(data_bytes for _, data_bytes in fields))
    return [tensor for tensor, _ in fields if tensor.path[-1:] != ("",)]  # nameless fields are padding


def read_npz(archive: zipfile.ZipFile) -> list[StoredTensor]:
    tensors = []
    for member in archive.infolist():
        if member.filename.endswith(".npy"):
            with archive.open(member) as file:
                tensors += read_npy(file, member.file_size, (member.filename.removesuffix(".npy"),))
            check_count(len(tensors))
    return tensors


def numpy_dtype(descriptor: object) -> tuple[str, int]:
    """The plain name and the item size of a type string such as `<f4`."""
    match = _DESCRIPTOR.fullmatch(descriptor) if isinstance(descriptor, str) else None
    if match is None:
        raise Malformed("damaged: an array has an invalid dtype")
    kind, size = match[1], int(match[2] or 0)
    name = _OTHERS.get(kind) or f"{_NUMBERS[kind]}{size * 8}{match[3] or ''}"
    return name, size * 4 if kind == "U" else size


def _literal(text: str) -> object:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text.strip())
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        return None


def _fields(descriptor: object, path: KeyPath, shape: tuple[int, ...]) -> list[tuple[StoredTensor, int]]:
    if not isinstance(descriptor, list):
        dtype, item_size = numpy_dtype(descriptor)
        return [(StoredTensor(path, dtype, shape), item_size * math.prod(shape))]
    fields = []
    for entry in descriptor:
        match entry:
            case (str(name) | (_, str(name)), inner, *subarray):
                inner_shape = checked_shape(subarray[0]) if subarray else ()
                fields += _fields(inner, (*path, name), checked_shape(shape + inner_shape))
            case _:
                raise Malformed("damaged: an array has an invalid dtype")
    return fields


def read_safetensors(file: BinaryIO) -> list[StoredTensor]:
    length = int.from_bytes(read_exactly(file, 8, "the header"), "little")
    try:
        header = json.loads(read_exactly(file, length, "the header"))
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict):
        raise Malformed("damaged: the header is not a JSON object")
    header.pop("__metadata__", None)
    check_count(len(header))
    tensors, data_bytes = [], 0
    for name, entry in header.items():
        match entry:
            case {"dtype": str(dtype), "shape": shape, "data_offsets": [int(), int(end)]}:
                tensors.append(StoredTensor((name,), _safetensors_dtype(dtype), checked_shape(shape)))
                data_bytes = max(data_bytes, end)
            case _:
                raise Malformed(f"damaged: the header's entry for {name[:80]!r} is invalid")
    check_length(file_size(file), 8 + length + data_bytes)
    return tensors


def _safetensors_dtype(code: str) -> str:
    if code in _IRREGULAR:
        return _IRREGULAR[code]
    match = _SAFETENSORS_DTYPE.fullmatch(code)
    if match is None:
        raise Malformed(f"{code[:40]!r} is not a known safetensors dtype")
    return _FAMILIES[match[1]] + match[2].lower()
