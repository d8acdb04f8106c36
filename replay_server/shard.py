"""One shard of the replay server: a preallocated ring of transitions, with their priorities."""

import numpy as np

from flappy_core.codec import pack, unpack
from flappy_core.messages import Priorities, Sample, ShardReport, Transitions
from replay_server.priority_tree import PriorityTree

_LEAST_PRIORITY = np.float32(1e-6)  # so that a transition with no error can still be drawn


class Shard:
    """A transition's key is the shard's incarnation and its insertion number; its slot is that number's remainder."""

    def __init__(self, capacity: int, row_size: int, alpha: float, incarnation: int, seed: np.random.SeedSequence):
        """With `alpha` 0 sampling is uniform, and no tree is kept."""
        self._capacity, self._alpha, self._incarnation = capacity, alpha, incarnation
        self._rng = np.random.default_rng(seed)
        self._rows = np.empty((capacity, row_size), np.float32)
        self._tree = PriorityTree(capacity) if alpha else None
        self._inserted = self._size = 0

    def report(self) -> ShardReport:
        return ShardReport(self._size, self._tree.total if self._tree else float(self._size), self._inserted)

    def insert(self, message: bytes) -> ShardReport:
        transitions = Transitions.unpack(message)
        return self._append(transitions.rows, self._masses(transitions.priorities))

    def _append(self, rows: np.ndarray, masses: np.ndarray) -> ShardReport:
        if rows.shape[1:] != self._rows.shape[1:]:
            raise ValueError(f"transitions have {rows.shape[1]} columns, and this shard stores {self._rows.shape[1]}")
        count, kept = len(rows), min(len(rows), self._capacity)
        rows, masses = rows[count - kept :], masses[count - kept :]
        first = (self._inserted + count - kept) % self._capacity
        before_wrap = min(kept, self._capacity - first)
        self._rows[first : first + before_wrap] = rows[:before_wrap]
        self._rows[: kept - before_wrap] = rows[before_wrap:]
        if self._tree:
            slots = np.arange(first, first + kept)
            slots[before_wrap:] -= self._capacity
            self._tree.set(slots, masses)
        self._inserted += count
        self._size = min(self._size + count, self._capacity)
        return self.report()

    def _masses(self, priorities: np.ndarray) -> np.ndarray:
        if not (priorities.min(initial=0) >= 0 and priorities.max(initial=0) < np.inf):
            raise ValueError("priorities must be finite and not negative")
        return (priorities + _LEAST_PRIORITY) ** np.float32(self._alpha)

    def update(self, *messages: bytes) -> ShardReport:
        """Take new priorities. Those for overwritten transitions, or for another incarnation, are ignored."""
        for message in messages:
            update = Priorities.unpack(message)
            masses = self._masses(update.priorities)
            if self._tree and update.incarnation == self._incarnation:
                kept = (update.keys >= self._inserted - self._size) & (update.keys < self._inserted)
                self._tree.set(update.keys[kept] % self._capacity, masses[kept])
        return self.report()

    def sample(self, batches: int, rows: int, share: float, *priorities: bytes) -> tuple[ShardReport, bytes]:
        """Take new priorities, then draw `rows` for each batch. `share` is this shard's part of all draws."""
        report = self.update(*priorities)
        if not self._size:
            raise ValueError("an empty shard cannot be sampled")
        count, oldest = batches * rows, self._inserted - self._size
        if self._tree:
            # One draw from each of `count` equal spans of mass. Every batch gets one from each run of `batches` spans.
            slots = self._tree.find((np.arange(count) + self._rng.random(count)) * (report.mass / count))
            slots = self._rng.permuted(slots.reshape(rows, batches), axis=1).T.copy()
            probabilities = self._tree.leaves[slots] * (share / report.mass)
            keys = oldest + (slots - oldest) % self._capacity
        else:
            keys = self._rng.integers(oldest, self._inserted, (batches, rows))
            slots, probabilities = keys % self._capacity, np.full(keys.shape, share / self._size)
        sample = Sample(self._incarnation, keys, probabilities.astype(np.float32), self._rows.take(slots, axis=0))
        return report, sample.pack()

    def export(self, first: int, last: int) -> bytes:
        """The transitions with insertion numbers from `first` up to `last` that are still stored."""
        slots = np.arange(max(first, self._inserted - self._size), min(last, self._inserted)) % self._capacity
        masses = self._tree.leaves[slots].astype(np.float32) if self._tree else np.ones(len(slots), np.float32)
        return pack({"rows": self._rows.take(slots, axis=0), "masses": masses})

    def restore(self, part: bytes) -> ShardReport:
        """Add what a shard exported."""
        fields = unpack(part)
        if fields["masses"].shape != fields["rows"].shape[:1] or not (np.isfinite(fields["masses"]).all()):
            raise ValueError("the replay's priorities do not match its transitions")
        return self._append(fields["rows"], fields["masses"])

    def get_state(self) -> tuple[ShardReport, bytes]:
        """Everything but the transitions, which `export` gives in parts."""
        report = self.report()
        oldest = self._inserted - self._size
        return report, pack({"oldest": oldest, "incarnation": self._incarnation, "rng": self._rng.bit_generator.state})

    def set_state(self, data: bytes) -> None:
        """On an empty shard, so that restored transitions get back their slots and keys."""
        state = unpack(data)
        self._inserted, self._incarnation = state["oldest"], state["incarnation"]
        self._rng.bit_generator.state = state["rng"]
