"""What a pass over a data loader lost to `--max-batches`."""

from collections.abc import Collection
from typing import NamedTuple


class Shortfall(NamedTuple):
    """None stands for a number that the loader does not tell."""

    batches: int  # that were delivered
    rows: int | None = None  # in those batches
    all_batches: int | None = None
    all_rows: int | None = None
    is_outlasted: bool = False  # the program was given `batches` as the length, and the pass has gone on

    def explains(self, sizes: Collection[int]) -> bool:
        """Whether sizes that do not fit each other look like those of the short pass and of the whole one."""
        has_the_rows = self.batches > 1 and self.rows in sizes  # those of a single batch are in every step's tensors
        return self.all_rows in sizes or has_the_rows or self.is_shown_by(sizes)

    def is_shown_by(self, sizes: Collection[int]) -> bool:
        """Whether they hold a size of the short pass beside one of the whole, which is seldom chance."""
        if {self.batches, self.all_batches} <= set(sizes):
            return True
        rows, all_rows = self.rows, self.all_rows
        if not rows or not all_rows:
            return False
        # Each row may have been flattened into tokens or pixels, on both sides or on one.
        widths = [size // rows for size in sizes if size and size != all_rows and size % rows == 0]
        return any(all_rows * width in sizes or {all_rows, width} <= set(sizes) for width in widths)
