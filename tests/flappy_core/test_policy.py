import sys

import numpy as np
import pytest

from flappy_core.errors import InputError
from flappy_core.policy.layers import Layer
from flappy_core.policy.policy import Policy
from flappy_games.flappy.level import OBSERVATION_NAMES
from tests.support import random_policy, run


@pytest.mark.parametrize("count", [0, 1, 15, 64, 65, 1000])
def test_values_equal_plain_numpy_at_every_batch_size(count):
    rng = np.random.default_rng(count)
    sizes, bounds = [3, 5, 70, 1, 6], [(-rng.random(5), rng.random(5)), (0, 6), (-1, np.inf), (-np.inf, np.inf)]
    layers = [
        Layer.of(rng.normal(size=(b, a + 1)), *bound) for a, b, bound in zip(sizes, sizes[1:], bounds, strict=False)
    ]
    x = observations = np.float32(rng.normal(size=(count, 3)))
    for layer in layers:
        x = np.clip(x @ layer.matrix[:, :-1].T + layer.matrix[:, -1], layer.low, layer.high)
    policy = Policy.of_layers(layers)
    np.testing.assert_allclose(policy.values(observations).T, x, atol=1e-4)
    assert (policy.values(observations[:1]) == policy.values(observations)[:, :1]).all()


def test_takes_ples_dictionary_a_list_or_a_batch():
    policy, batch = random_policy(), np.random.default_rng(0).uniform(-10, 200, (50, 8))
    actions = policy(batch).tolist()
    assert set(actions) == {0, 1}
    assert [policy(dict(reversed(list(zip(OBSERVATION_NAMES, row, strict=True))))) for row in batch] == actions
    assert [policy(row.tolist()) for row in batch] == actions
    assert type(policy(batch[0])) is int


@pytest.mark.parametrize("observation", [{"player_y": 1}, [1, 2, 3], np.zeros((2, 2, 8)), [np.nan] * 8])
def test_a_wrong_observation_is_refused(observation):
    with pytest.raises(InputError, match="observation"):
        random_policy()(observation)


def test_loading_needs_neither_ray_nor_torch(tmp_path):
    random_policy().save(tmp_path / "policy.msgpack")
    code = "import sys, flappy_apex; flappy_apex.load_policy('.')([0] * 8); print(*sys.modules)"
    assert not {"ray", "torch", "distributed"} & set(run([sys.executable, "-c", code]).stdout.split())
