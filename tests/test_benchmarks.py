"""The suite's exact judges agree with play."""

import gymnasium
import numpy as np
import pytest

from benchmarks import exact, inventory


def played(env, policy, games):
    totals = np.zeros(games)
    env.reset(seed=0)
    for game in range(games):
        (observation, _), over = env.reset(), False
        while not over:
            observation, reward, *endings, _ = env.step(policy(observation))
            totals[game], over = totals[game] + reward, any(endings)
    return pytest.approx(totals.mean(), abs=3 * totals.std() / games**0.5)


def test_blackjack():
    def hits_below_17(observation):
        return int(observation[0] < 17)

    assert exact.of_blackjack(hits_below_17) == played(gymnasium.make("Blackjack-v1"), hits_below_17, 10_000)


def test_a_table_of_transitions():
    def along_the_edge(states, mask=None):
        return np.where(np.less(states, 7), 3, 2)[()]

    env = gymnasium.make("FrozenLake8x8-v1")
    assert exact.of_table(env.spec.id, along_the_edge) == played(env, along_the_edge, 300)


def test_the_inventory():
    def up_to_nine(observation, mask=None):
        return max(9 - int(observation["stock"][0]), 0)

    assert (
        inventory.expected_return()
        > inventory.expected_return(up_to_nine)
        == played(inventory.Inventory(), up_to_nine, 300)
    )
