"""Searches with no cleverness: a state holds all three gaps, and a recycled pipe branches into every gap."""

from itertools import product

import numpy as np

from flappy_games.flappy import rules
from flappy_games.flappy.engine import TOPS, FlappyEngine
from tests.support import seed


def observe(level, states):
    engine = FlappyEngine(level, len(states), seed())
    engine.place(np.ones(len(states), bool), np.array([(*level, *bird, *xs, *tops) for bird, xs, tops in states]))
    assert engine.state.shape[1] == TOPS + 3
    return engine.observations


def first_states(level, velocities):
    tops = list(product(map(float, level.tops), repeat=3))
    return {(*rules.start(level.floats, float(velocity)), three) for velocity in velocities for three in tops}


def successors(level, state, flap):
    """None for a crash."""
    bird, xs, _, crashed, recycled = rules.step(level.floats, *state, bool(flap))
    if crashed:
        return None
    if recycled < 0:
        return [(bird, xs, state[2])]
    return [(bird, xs, (*state[2][:recycled], float(top), *state[2][recycled + 1 :])) for top in level.tops]


def reachable(policy, level, velocities):
    """Every state that the policy reaches, or None if it can crash."""
    found = first_states(level, velocities)
    new = list(found)
    while new:
        following = set()
        for state, action in zip(new, policy(observe(level, new)), strict=True):
            if (after := successors(level, state, action)) is None:
                return None
            following.update(after)
        new = list(following - found)
        found |= following
    return found
