from types import SimpleNamespace

import numpy as np
import pytest

from flappy_core.compression import ROW_OVERHEAD
from flappy_core.messages import Priorities, Sample, Transitions
from flappy_core.spec import ObservationSpec
from replay_server.sampling import deal, split_batch
from replay_server.shard import Shard
from tests.support import seed

SPEC = ObservationSpec.vector(1)


def message(priorities, first=0):
    """Each row holds its own number."""
    rows = np.repeat(np.arange(first, first + len(priorities), dtype=np.float32)[:, None], 5, axis=1)
    return Transitions(rows.view(np.uint8), np.float32(priorities)).pack()


def shard_of(priorities, alpha=1.0, capacity=100, first=0, incarnation=0):
    shard = Shard(capacity, SPEC, alpha, incarnation, seed(first))
    shard.insert(message(priorities, first))
    return shard


def draw(shard, batches=200, rows=200, share=1.0):
    sample = Sample.unpack(shard.sample(batches, rows, share)[1])
    return SimpleNamespace(**vars(sample) | {"rows": sample.rows.view(np.float32)})


def frequencies(shard, size):
    numbers = draw(shard).rows[..., 0].astype(int).ravel()
    return np.bincount(numbers, minlength=size) / len(numbers)


def update(keys, priorities, incarnation=0):
    return Priorities(incarnation, np.array(keys), np.float32(priorities)).pack()


@pytest.mark.parametrize("size", [1, 2, 3, 5])
@pytest.mark.parametrize("capacity", [5, 100])
def test_frequencies_follow_the_priorities(size, capacity):
    priorities = np.arange(1.0, size + 1)
    expected = priorities**0.6 / (priorities**0.6).sum()
    assert frequencies(shard_of(priorities, 0.6, capacity), size) == pytest.approx(expected, abs=1e-3)


def test_alpha_zero_is_uniform():
    assert frequencies(shard_of([1, 10, 1000, 0], alpha=0), 4) == pytest.approx([0.25] * 4, abs=0.01)


def test_every_batch_is_drawn_from_the_whole_buffer():
    numbers = draw(shard_of(np.ones(100)), batches=50, rows=10).rows[..., 0]
    assert (np.sort(numbers // 10, axis=1) == np.arange(10)).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1])
def test_bad_priorities_are_refused_and_change_nothing(bad):
    shard = shard_of([1, 3])
    before = shard.report()
    for call in (lambda: shard.insert(message([5, bad])), lambda: shard.update(update([0, 1], [5, bad]))):
        with pytest.raises(ValueError, match="finite and not negative"):
            call()
    assert shard.report() == before
    assert frequencies(shard, 2) == pytest.approx([0.25, 0.75], abs=1e-3)


def test_a_transition_with_no_error_can_still_be_drawn():
    assert frequencies(shard_of([0, 0]), 2) == pytest.approx([0.5, 0.5], abs=1e-3)
    assert frequencies(shard_of([0, 0.01], alpha=0.6), 2)[0] > 0


def test_new_priorities_change_the_draws():
    shard = shard_of([1, 1])
    shard.update(update([1], [9]))
    assert frequencies(shard, 2) == pytest.approx([0.1, 0.9], abs=1e-3)


def test_late_priorities_are_ignored():
    shard = shard_of([1, 1, 1], capacity=3, incarnation=4)
    shard.insert(message([1], first=3))  # overwrites key 0
    before = shard.report()
    assert shard.update(update([0, 99], [50, 50], incarnation=4), update([1, 2], [50, 50], incarnation=3)) == before
    assert shard.update(update([3], [50], incarnation=4)).mass == pytest.approx(52)


@pytest.mark.parametrize("alpha", [0, 1])
def test_the_ring_keeps_the_newest_under_their_keys(alpha):
    shard = shard_of(np.ones(5), alpha, capacity=7)
    for first, count in ((5, 4), (9, 20), (29, 3)):
        shard.insert(message(np.ones(count), first))
        sample = draw(shard)
        assert set(sample.keys.ravel()) == set(range(first + count - 7, first + count))
        assert (sample.rows[..., 0] == sample.keys).all()


def test_nothing_stored_shares_memory_with_the_message():
    data, shard = bytearray(message([1, 1], first=3)), Shard(9, SPEC, 1.0, 0, seed())
    shard.insert(data)
    data[:] = bytes(len(data))
    assert set(draw(shard).rows.ravel()) == {3, 4}


def test_unequal_shards_act_as_one_buffer():
    priorities = np.array([1, 2, 30, 4, 0.5, 6, 7, 0.2])
    shards = [shard_of(priorities[a:b], 0.6, first=a) for a, b in ((0, 1), (1, 7), (7, 8))]
    expected, counts = priorities**0.6 / (priorities**0.6).sum(), np.zeros(8)
    rng = np.random.default_rng(0)
    for _ in range(1500):
        rows, shares = split_batch([shard.report().mass for shard in shards], 16, rng)
        assert rows.sum() == 16
        for shard, count, share in zip(shards, rows, shares, strict=True):
            if count:
                sample = draw(shard, 2, count, share)
                numbers = sample.rows[..., 0].astype(int)
                np.testing.assert_allclose(sample.probabilities, expected[numbers], rtol=1e-4)
                counts += np.bincount(numbers.ravel(), minlength=8)
    assert counts / counts.sum() == pytest.approx(expected, abs=0.003)


def test_an_export_restores_the_same_draws():
    shard, copy = shard_of(np.arange(13), 0.6, capacity=8, incarnation=2), Shard(8, SPEC, 0.6, 9, seed(5))
    copy.set_state(shard.get_state()[1])
    for span in ((0, 7), (7, 99)):
        copy.restore(shard.export(*span))
    assert copy.sample(4, 4, 1.0) == shard.sample(4, 4, 1.0)


def test_dealing_loses_and_repeats_nothing():
    shards = [Shard(10, SPEC, 1.0, 0, seed()) for _ in range(3)]
    for shard, share in zip(shards, deal(shard_of(np.ones(10)).export(0, 10), 3), strict=True):
        shard.restore(share)
    assert sorted(n for shard in shards for n in set(draw(shard).rows[..., 0].ravel())) == list(range(10))


def test_sampling_does_not_depend_on_the_priorities_units():
    small, large = (frequencies(shard_of([0, unit, 3 * unit], alpha=0.6), 3) for unit in (1e-9, 1e3))
    assert small == pytest.approx(large, abs=1e-3)


@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_compressed_transitions_keep_within_both_limits_and_only_the_newest_are_drawn(alpha):
    shard, rng, sizes = Shard(40, SPEC, alpha, 0, seed(), most_bytes=6000), np.random.default_rng(0), []
    for longest in rng.choice([5, 400], 60):
        new = rng.integers(4, longest, rng.integers(50)).tolist()
        rows = np.array([(len(sizes) + n).to_bytes(size, "little") for n, size in enumerate(new)], object)
        report = shard.insert(Transitions(rows[:, None], np.ones(len(new), np.float32)).pack())
        sizes += [size + ROW_OVERHEAD for size in new]
        kept = min(int((np.cumsum(sizes[::-1]) <= 6000).sum()), 40)
        assert report.bytes == sum(sizes[len(sizes) - report.size :]) <= 6000
        assert report.size == kept
        sample = Sample.unpack(shard.sample(1, 2000, 1.0)[1])
        assert [int.from_bytes(row, "little") for row in sample.rows.flat] == sample.keys.ravel().tolist()
        assert set(sample.keys.flat) == set(range(len(sizes) - report.size, len(sizes)))
