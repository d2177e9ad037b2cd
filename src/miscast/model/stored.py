"""What a saved dataset, checkpoint or array file holds."""

from dataclasses import dataclass, field
from typing import Literal

KeyPath = tuple[str | int, ...]
Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class StoredTensor:
    path: KeyPath  # the keys and positions that lead to it; empty when it is all that the file holds
    dtype: str
    shape: Shape | None  # None when even the rank is unknown
    device: str | None = None  # where it was when saved, if the format records that
    layout: str = "dense"  # or "ragged", "sparse", or the name of another composite type


@dataclass(frozen=True)
class SavedDataset:
    """A folder written by `tf.data.Dataset.save`."""

    components: tuple[StoredTensor, ...]  # "component N" of an error message is `components[N]`
    has_structure: bool  # False for old saves: paths are bare positions, and shapes are those of sampled elements
    element_spec: str  # Python source
    compression: Literal["GZIP", "SNAPPY", "ZLIB"] | None
    finalized: bool
    count: int | None  # unknown until the save is finalized, and for most snapshots
    is_snapshot: bool = False  # written by `Dataset.snapshot`


@dataclass(frozen=True)
class StoredFile:
    path: str
    format: str
    tensors: tuple[StoredTensor, ...]
    details: dict[str, str | int | bool | None] = field(default_factory=dict)  # facts that only this format has
    notes: tuple[str, ...] = ()
    is_complete: bool = True  # False when it holds, or may hold, tensors that are not listed


def path_text(path: KeyPath) -> str:
    """The subscripts that reach a value, such as `[0]['input_ids']`."""
    return "".join(f"[{key!r}]" for key in path)
