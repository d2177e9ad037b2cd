"""What a pass over a data loader lost to `--max-batches`."""

from collections.abc import Collection
from typing import NamedTuple


class Shortfall(NamedTuple):
    """None stands for a number that the loader does not tell."""

    batches: int  # that were delivered
    rows: int | None = None  # in those batches
    all_batches: int | None = None
    all_rows: int | None = None

    def explains(self, sizes: Collection[int]) -> bool:
        """Whether sizes that do not fit each other look like those of the short pass and of the whole one."""
        if self.all_rows in sizes or {self.batches, self.all_batches} <= set(sizes):
            return True
        if not self.rows:
            return False
        if self.batches > 1 and self.rows in sizes:  # the rows of a single batch are in every step's tensors
            return True
        all_rows = self.all_rows  # each row may have been flattened into tokens or pixels
        return bool(all_rows) and any(
            size and size % self.rows == 0 and size // self.rows * (all_rows or 0) in sizes for size in sizes
        )
