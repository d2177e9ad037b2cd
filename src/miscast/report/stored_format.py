"""What `inspect` found in a file: a tree for people, and plain data for the JSON report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from miscast.model.dtypes import is_float
from miscast.model.stored import StoredFile, StoredTensor, path_text
from miscast.report.styled import Line, inert, width
from miscast.report.text_format import counted

_TITLES = {
    "tf.data": "saved tf.data dataset",
    "torch": "PyTorch checkpoint",
    "distributed": "PyTorch distributed checkpoint",
    "safetensors": "safetensors file",
    "npy": "NumPy array",
    "npz": "NumPy archive",
}
_MAX_NAME_COLUMN = 72
_MARKED = "bold yellow"


def as_data(file: StoredFile) -> dict[str, Any]:
    tensors = [
        {
            "name": path_text(tensor.path),
            "path": tensor.path,
            "dtype": tensor.dtype,
            "shape": tensor.shape,
            "device": tensor.device,
            "layout": tensor.layout,
        }
        for tensor in file.tensors
    ]
    details = {**file.details, **({} if file.is_complete else {"complete": False})}
    return {"path": file.path, "format": file.format, **details, "tensors": tensors, "notes": file.notes}


def render(file: StoredFile) -> list[Line]:
    lines: list[Line] = [[(file.path, "bold"), (f": {_summary(file)}", "")]]
    rows = list(_rows(list(enumerate(file.tensors)), 0, ""))
    names = min(max((width(inert(name)) for name, index in rows if index is not None), default=0), _MAX_NAME_COLUMN)
    types = max((len(_type(tensor)) for tensor in file.tensors), default=0)
    floats = Counter(tensor.dtype for tensor in file.tensors if is_float(tensor.dtype))
    usual_float = max(floats, key=floats.__getitem__, default=None)
    for name, index in rows:
        if index is None:
            lines.append([(name, "")])
            continue
        tensor = file.tensors[index]
        is_odd = file.format != "tf.data" and is_float(tensor.dtype) and tensor.dtype != usual_float
        lines.append(
            [
                (name + " " * (max(names - width(inert(name)), 0) + 2), ""),
                (f"{_type(tensor):<{types}}", _MARKED if is_odd else "cyan"),
                (f"  {tensor.device}" if tensor.device else "", "" if tensor.device == "cpu" else _MARKED),
                (f"  component {index}" if file.format == "tf.data" else "", "dim"),
                (f"  <- not {usual_float}" if is_odd else "", _MARKED),
            ]
        )
    lines += ([("note", "bold cyan"), (f": {note}", "")] for note in file.notes)
    if spec := file.details.get("element_spec"):
        imports = "import collections\n" if "collections.namedtuple(" in str(spec) else ""
        lines += ([(text, "")] for text in f"\n{imports}element_spec = {spec}".split("\n"))
    return lines


def _summary(file: StoredFile) -> str:
    title = "tf.data snapshot" if file.details.get("snapshot") else _TITLES[file.format]
    if isinstance(shards := file.details.get("shards"), int):
        title += f" in {counted(shards, 'shard')}"
    return f"{title}, {'' if file.is_complete else 'at least '}{_amount(file)}"


def _amount(file: StoredFile) -> str:
    if file.format == "tf.data":
        if isinstance(count := file.details["elements"], int):
            return counted(count, "element")
        return "elements not counted" if file.details["finalized"] else "unfinished"
    if file.format in ("npy", "npz"):  # a structured array is listed by its fields
        return counted(len({tensor.path[: file.format == "npz"] for tensor in file.tensors}), "array")
    arrays = sum(file.format == "torch" and tensor.device is None for tensor in file.tensors)
    return counted(len(file.tensors) - arrays, "tensor") + (f" and {counted(arrays, 'NumPy array')}" if arrays else "")


def _rows(tensors: Sequence[tuple[int, StoredTensor]], depth: int, indent: str) -> Iterator[tuple[str, int | None]]:
    """Each row's branch and name, with the number of its tensor unless it is only a heading."""
    runs = groupby(tensors, key=lambda pair: pair[1].path[depth] if depth < len(pair[1].path) else None)
    groups = [(key, list(members)) for key, members in runs]
    for position, (key, members) in enumerate(groups, 1):
        branch, trunk = ("`-- ", "    ") if position == len(groups) else ("|-- ", "|   ")
        name = "(value)" if key is None else f"[{key}]" if isinstance(key, int) else key
        if all(len(tensor.path) <= depth + 1 for _, tensor in members):
            yield from ((indent + branch + name, index) for index, _ in members)
        else:
            yield indent + branch + name, None
            yield from _rows(members, depth + 1, indent + trunk)


def _type(tensor: StoredTensor) -> str:
    shape = "..." if tensor.shape is None else ", ".join(map(str, tensor.shape))
    return f"{'' if tensor.layout == 'dense' else tensor.layout + ' '}{tensor.dtype}[{shape}]"
