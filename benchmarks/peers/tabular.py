"""Tabular Q-learning on a coarse grid of each game's state."""

import numpy as np
from numba import njit

from benchmarks.peers.judging import Referee

GAMES, RATE, EPSILON = 64, 0.2, 0.1


def flappy_cells(observations):
    y, velocity, distance, _, bottom = observations[:, :5].T
    return [((y - bottom + 240) // 8, 60), ((velocity + 8) // 2, 10), (distance // 16, 11)]


def bars_cells(observations):
    """The height and velocity, and the corridor two and five steps ahead."""
    y, velocity, floors, ceilings = observations[:, 1], observations[:, 3], observations[:, 4:16], observations[:, 16:]
    ahead = [(edges * 6.67, 5) for step in (1, 4) for edges in (floors[:, step], 1 - ceilings[:, step])]
    return [(np.round(20 * y), 21), (np.round(20 * velocity) + 3, 7), *ahead]


@njit
def learn(table, cells, actions, rewards, later, crashed, discount):
    for game, cell in enumerate(cells):
        target = rewards[game] + discount * table[later[game]].max() * (not crashed[game])
        table[cell, actions[game]] += RATE * (target - table[cell, actions[game]])


def train(game, seed, *, steps, every, discount, judging):
    describe = flappy_cells if game.kind == "flappy" else bars_cells

    def cells_of(observations):
        parts, sizes = zip(*describe(observations), strict=True)
        return np.ravel_multi_index(np.int64(parts), sizes, mode="clip")

    def act(table, observations):
        return table[cells_of(observations)].argmax(1)

    engine, rng = game.engine(GAMES, np.random.SeedSequence(seed)), np.random.default_rng(seed)
    table = np.zeros((np.prod([size for _, size in describe(engine.observations)]), 2))
    referee = Referee(game, seed, **judging)
    for played in range(GAMES, steps + 1, GAMES):
        cells = cells_of(engine.observations)
        explores = rng.random(GAMES) < EPSILON * (1 - played / steps)
        actions = np.where(explores, rng.integers(2, size=GAMES), table[cells].argmax(1))
        step = engine.step(actions)
        learn(table, cells, actions, step.rewards, cells_of(engine.observations), step.terminated, discount)
        if step.terminated.any():
            engine.reset(step.terminated)
        if played % every < GAMES:
            referee.examine(act, table, played)
    return referee.result()
