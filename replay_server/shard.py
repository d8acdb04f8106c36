"""One shard of the replay server: transitions, with their priorities."""

import numpy as np

from flappy_core.codec import pack, unpack
from flappy_core.messages import Priorities, Sample, ShardReport, Transitions
from flappy_core.roles import ShardRole
from flappy_core.spec import ObservationSpec
from flappy_core.transitions import transition_dtype
from replay_server.priority_tree import PriorityTree
from replay_server.storage import CompressedRing, Ring

_LEAST_SHARE = 1e-4  # of a message's mean priority, so that a transition with no error can still be drawn


class Shard(ShardRole):
    """A transition's key is the shard's incarnation and its insertion number."""

    def __init__(
        self,
        capacity: int,
        spec: ObservationSpec,
        alpha: float,
        incarnation: int,
        seed: np.random.SeedSequence,
        mask_size: int = 0,
        most_bytes: float | None = None,
    ):
        """With `alpha` 0 sampling is uniform, and no tree is kept. With `most_bytes` transitions come compressed."""
        self._alpha, self._incarnation, row_bytes = alpha, incarnation, transition_dtype(spec, mask_size).itemsize
        self._rng = np.random.default_rng(seed)
        self._ring = Ring(capacity, row_bytes) if most_bytes is None else CompressedRing(capacity, most_bytes)
        self._tree = PriorityTree(capacity) if alpha else None

    def report(self) -> ShardReport:
        ring = self._ring
        return ShardReport(ring.size, self._tree.total if self._tree else float(ring.size), ring.inserted, ring.bytes)

    def insert(self, message: bytes) -> ShardReport:
        transitions = Transitions.unpack(message)
        return self._append(transitions.rows, self._masses(transitions.priorities))

    def _append(self, rows: np.ndarray, masses: np.ndarray) -> ShardReport:
        slots, dropped = self._ring.append(rows), self._ring.trim()
        if self._tree:
            self._tree.set(slots, masses[len(masses) - len(slots) :])
            self._tree.set(dropped, np.zeros(len(dropped)))
        return self.report()

    def _masses(self, priorities: np.ndarray) -> np.ndarray:
        if not (priorities.min(initial=0) >= 0 and priorities.max(initial=0) < np.inf):
            raise ValueError("priorities must be finite and not negative")
        least = _LEAST_SHARE * float(priorities.sum(dtype=np.float64)) / max(len(priorities), 1)
        return np.maximum(priorities, np.float32(max(least, 1e-15))) ** np.float32(self._alpha)

    def update(self, *messages: bytes) -> ShardReport:
        """Take new priorities. Those for overwritten transitions, or for another incarnation, are ignored."""
        for message in messages:
            update = Priorities.unpack(message)
            masses = self._masses(update.priorities)
            if self._tree and update.incarnation == self._incarnation:
                kept = (update.keys >= self._ring.oldest) & (update.keys < self._ring.inserted)
                self._tree.set(update.keys[kept] % self._ring.capacity, masses[kept])
        return self.report()

    def sample(self, batches: int, rows: int, share: float, *priorities: bytes) -> tuple[ShardReport, bytes]:
        report = self.update(*priorities)
        if not self._ring.size:
            raise ValueError("an empty shard cannot be sampled")
        count, oldest = batches * rows, self._ring.oldest
        if self._tree:
            # One draw from each of `count` equal spans of mass. Every batch gets one from each run of `batches` spans.
            slots = self._tree.find((np.arange(count) + self._rng.random(count)) * (report.mass / count))
            slots = self._rng.permuted(slots.reshape(rows, batches), axis=1).T.copy()
            probabilities = self._tree.leaves[slots] * (share / report.mass)
            keys = oldest + (slots - oldest) % self._ring.capacity
        else:
            keys = self._rng.integers(oldest, self._ring.inserted, (batches, rows))
            slots, probabilities = keys % self._ring.capacity, np.full(keys.shape, share / self._ring.size)
        sample = Sample(self._incarnation, keys, probabilities.astype(np.float32), self._ring.take(slots))
        return report, sample.pack()

    def export(self, first: int, last: int) -> bytes:
        first = max(first, self._ring.oldest)
        slots = np.arange(first, min(last, self._ring.inserted)) % self._ring.capacity
        return pack({"rows": self._ring.take(slots), "masses": self._stored_masses(slots), "first": first})

    def _stored_masses(self, slots: np.ndarray) -> np.ndarray:
        return self._tree.leaves[slots].astype(np.float32) if self._tree else np.ones(len(slots), np.float32)

    def restore(self, part: bytes) -> ShardReport:
        fields = unpack(part)
        if fields["masses"].shape != fields["rows"].shape[:1] or not (np.isfinite(fields["masses"]).all()):
            raise ValueError("the replay's priorities do not match its transitions")
        return self._append(fields["rows"], fields["masses"])

    def get_state(self) -> tuple[ShardReport, bytes]:
        ring = self._ring
        state = {"oldest": ring.oldest, "incarnation": self._incarnation, "rng": self._rng.bit_generator.state}
        masses = self._stored_masses(np.arange(ring.oldest, ring.inserted) % ring.capacity)
        return self.report(), pack(state | {"masses": masses})

    def set_state(self, data: bytes) -> None:
        state = unpack(data)
        self._ring.inserted, self._incarnation = state["oldest"], state["incarnation"]
        self._rng.bit_generator.state = state["rng"]
