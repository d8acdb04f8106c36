"""A sum tree with 16 children a node, for changing and drawing thousands of priorities in a call."""

import numpy as np
from numba import njit

from flappy_core.kernels import kernel

FAN_OUT = 16


class PriorityTree:
    """Parents are always summed afresh from their children, so rounding never builds up."""

    def __init__(self, capacity: int) -> None:
        sizes: list[int] = []  # of each level, leaves first, padded to whole families
        while not sizes or capacity > 1:
            capacity = -(-capacity // FAN_OUT)
            sizes.append(capacity * FAN_OUT)
        self._starts = np.cumsum([0, *sizes])
        self._nodes = np.zeros(self._starts[-1] + 1)
        self._stale = np.zeros(sizes[0] // FAN_OUT, np.bool_)
        self.leaves = self._nodes[: sizes[0]]

    @property
    def total(self) -> float:
        return float(self._nodes[-1])

    def set(self, slots: np.ndarray, masses: np.ndarray) -> None:
        """Where a slot is repeated, its last mass stays."""
        _set(self._nodes, self._starts, self._stale, slots, masses.astype(np.float64))

    def find(self, targets: np.ndarray) -> np.ndarray:
        """For each target from 0 to the total, the slot whose span of mass holds it. Fastest on sorted targets."""
        return _find(self._nodes, self._starts, targets)


@kernel(fastmath={"reassoc"})
def _family_sum(nodes: np.ndarray, first: int) -> float:
    total = 0.0
    for child in range(FAN_OUT):
        total += nodes[np.uint64(first + child)]
    return total


@kernel
def _set(nodes: np.ndarray, starts: np.ndarray, stale: np.ndarray, slots: np.ndarray, masses: np.ndarray) -> None:
    for item in range(len(slots)):
        nodes[slots[item]] = masses[item]
    changed, count = slots.copy(), len(slots)
    for level in range(len(starts) - 1):
        parents = 0
        for item in range(count):
            parent = changed[item] // FAN_OUT
            changed[parents] = parent
            parents += not stale[parent]
            stale[parent] = True
        count = parents
        for item in range(count):
            parent = changed[item]
            stale[parent] = False
            nodes[starts[level + 1] + parent] = _family_sum(nodes, starts[level] + parent * FAN_OUT)


@njit(inline="always")
def _child(nodes: np.ndarray, first: int, target: float) -> tuple[int, float]:
    """The child whose span holds the target, and the mass before it."""
    running, skipped, chosen = 0.0, 0.0, 0
    for child in range(FAN_OUT - 1):
        running += nodes[np.uint64(first + child)]
        passed = running <= target
        skipped = running if passed else skipped
        chosen += passed
    while chosen and nodes[first + chosen] == 0:  # rounding can carry a target past the last filled child
        chosen, skipped = chosen - 1, -np.inf
    return chosen, skipped


@kernel
def _find(nodes: np.ndarray, starts: np.ndarray, targets: np.ndarray) -> np.ndarray:
    # All targets go down one level at a time, with few branches, so that their cache misses overlap.
    slots, left = np.zeros(len(targets), np.int64), targets.copy()
    for level in range(len(starts) - 2, -1, -1):
        crowded = 4 * (starts[level + 1] - starts[level]) < len(targets)  # so most targets go where the last one did
        parent, chosen, skipped, reach = -1, 0, 0.0, 0.0
        for item in range(len(targets)):
            target = left[item]
            if not (crowded and slots[item] == parent and skipped <= target < reach):
                parent = slots[item]
                first = starts[level] + parent * FAN_OUT
                chosen, skipped = _child(nodes, first, target)
                reach = skipped + nodes[first + chosen]
            slots[item], left[item] = parent * FAN_OUT + chosen, target - skipped
    return slots
