import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_server.priority_tree import PriorityTree


@given(st.data(), st.sampled_from([1, 2, 15, 16, 17, 255, 257, 5000]))
def test_matches_a_cumulative_sum(data, capacity):
    tree, masses = PriorityTree(capacity), np.zeros(capacity)
    change = st.tuples(st.integers(0, capacity - 1), st.integers(1, 1000))
    for changes in data.draw(st.lists(st.lists(change, min_size=1, max_size=30), min_size=1, max_size=5)):
        tree.set(*np.array(changes).T.copy())
        for slot, mass in changes:
            masses[slot] = mass
    targets = np.arange(0, masses.sum(), 0.5)
    assert tree.total == masses.sum()
    assert (tree.find(targets) == np.searchsorted(masses.cumsum(), targets, side="right")).all()


@pytest.mark.parametrize("filled", [1, 5, 16, 33, 257])
def test_a_draw_never_lands_past_the_filled_part(filled):
    tree = PriorityTree(5000)
    tree.set(np.arange(filled), np.random.default_rng(filled).random(filled) + 0.01)
    edges = np.array([0, np.nextafter(tree.total, 0), tree.total, tree.total * (1 + 1e-12)])
    assert tree.find(edges).tolist() == [0, filled - 1, filled - 1, filled - 1]


def test_sums_do_not_drift():
    tree, rng = PriorityTree(300), np.random.default_rng(0)
    for _ in range(1000):
        tree.set(rng.integers(300, size=100), 10 ** rng.uniform(-9, 12, 100))
    tree.set(np.arange(300), np.full(300, 1e-9))
    assert tree.total == pytest.approx(math.fsum(tree.leaves), rel=1e-14)
