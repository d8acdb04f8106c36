"""A preallocated ring of transitions, each a row of bytes under its insertion number."""

import numpy as np


class Ring:
    """A transition's slot is the remainder of its insertion number."""

    def __init__(self, capacity: int, row_bytes: int, first: int = 0) -> None:
        """`first` is the number of the first transition to come."""
        self.capacity, self.size, self.inserted = capacity, 0, first
        self._rows = np.empty((capacity, row_bytes), np.uint8)

    @property
    def oldest(self) -> int:
        return self.inserted - self.size

    def append(self, rows: np.ndarray) -> np.ndarray:
        """Gives the slots of those that are kept: all of them, or the last of more than fit."""
        if rows.dtype != np.uint8 or rows.shape[1:] != self._rows.shape[1:]:
            raise ValueError(f"transitions have {rows[0].nbytes} bytes, and this shard stores {self._rows.shape[1]}")
        count, kept = len(rows), min(len(rows), self.capacity)
        rows, first = rows[count - kept :], (self.inserted + count - kept) % self.capacity
        before_wrap = min(kept, self.capacity - first)
        self._rows[first : first + before_wrap] = rows[:before_wrap]
        self._rows[: kept - before_wrap] = rows[before_wrap:]
        self.inserted, self.size = self.inserted + count, min(self.size + count, self.capacity)
        slots = np.arange(first, first + kept)
        slots[before_wrap:] -= self.capacity
        return slots

    def take(self, slots: np.ndarray) -> np.ndarray:
        return self._rows.take(slots, axis=0)
