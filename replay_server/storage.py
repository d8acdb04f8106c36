"""A ring of transitions, each a row of bytes or a compressed one under its insertion number."""

from bisect import bisect_left

import numpy as np

from flappy_core.compression import stored_bytes


class Ring:
    """A transition's slot is the remainder of its insertion number."""

    def __init__(self, capacity: int, width: int, dtype: type = np.uint8) -> None:
        self.capacity, self.size, self.inserted = capacity, 0, 0
        self._rows: np.ndarray = np.empty((capacity, width), dtype)

    @property
    def bytes(self) -> int:
        return self.size * self._rows.shape[1]

    @property
    def oldest(self) -> int:
        return self.inserted - self.size

    def append(self, rows: np.ndarray) -> np.ndarray:
        """Gives the slots of those that are kept: all of them, or the last of more than fit."""
        if rows.dtype != self._rows.dtype or rows.shape[1:] != self._rows.shape[1:]:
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

    def trim(self) -> np.ndarray:
        """Drop the oldest transitions while there are too many bytes, and give their slots."""
        return np.empty(0, np.int64)


class CompressedRing(Ring):
    def __init__(self, capacity: int, most_bytes: float) -> None:
        super().__init__(capacity, 1, object)
        self._most_bytes, self._appended = most_bytes, 0
        self._starts = np.zeros(capacity, np.int64)  # the bytes that were appended before each transition

    @property
    def bytes(self) -> int:
        return self._bytes_from(self.oldest) if self.size else 0

    def _bytes_from(self, key: int) -> int:
        return self._appended - int(self._starts[key % self.capacity])

    def append(self, rows: np.ndarray) -> np.ndarray:
        slots = super().append(rows)
        sizes = stored_bytes(rows[len(rows) - len(slots) :])
        self._starts[slots] = self._appended + sizes.cumsum() - sizes
        self._appended += int(sizes.sum())
        return slots

    def trim(self) -> np.ndarray:
        """The newest always stays."""
        older = range(self.oldest, self.inserted - 1)
        count = bisect_left(older, True, key=lambda key: self._bytes_from(key) <= self._most_bytes)
        slots = np.arange(self.oldest, self.oldest + count) % self.capacity
        self._rows[slots], self.size = None, self.size - count
        return slots
