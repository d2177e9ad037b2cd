"""The mark on a storage that holds a bad value. Like a link, it holds no tensor and is freed with the storage."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ref

from torch import Tensor

from miscast.frameworks.pytorch.core.tags import revived
from miscast.frameworks.pytorch.diagnosis.numbers.notes import note_of, plain_storage
from miscast.source.sites import Site

if TYPE_CHECKING:
    from miscast.frameworks.pytorch.diagnosis.numbers.causes import Cause


class Mark(NamedTuple):
    cause: "Cause | None"  # None for a value that the program wrote, or was given
    site: Site | None = None  # where it did
    became_nan: tuple[str, Site | None] | None = None
    met_a_layer: bool = False
    is_rooted: bool = False  # a square root was taken, so the true value would be far below the dtype's limit
    in_backward: bool = False
    call: tuple[str, Site | None] | None = None  # of a gradient's mark: the call whose gradient met the data's NaN


class Marks:
    """Tells `on_change` whether any live storage has a mark with a cause. Only then are all calls followed."""

    def __init__(self, on_change: Callable[[bool], None]) -> None:
        self._on_change = on_change
        self.followed: set[ref[Any]] = set()

    def of(self, tensor: Any) -> Mark | None:
        owner, mark = note_of(tensor, "_miscast_mark") or (None, None)
        return mark if owner is self else None  # a tensor may outlive its run

    def put(self, tensor: Tensor, mark: Mark | None) -> None:
        if (storage := plain_storage(tensor)) is None:
            return
        storage._miscast_mark = self, mark
        if mark is None or mark.cause is None:
            self._release(ref(storage))
        else:
            self.followed.add(ref(storage, self._release))
            self._on_change(True)

    def live(self) -> list[Mark]:
        storages = map(revived, self.followed.copy())
        return [storage._miscast_mark[1] for storage in storages if storage is not None]

    def close(self) -> None:
        self._on_change = lambda is_any: None
        self.followed.clear()

    def _release(self, storage: ref[Any]) -> None:
        if storage in self.followed:
            self.followed.discard(storage)
            self._on_change(bool(self.followed))
