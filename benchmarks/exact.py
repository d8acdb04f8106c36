"""A policy's true mean score, worked out from the rules where a game is small enough. No trainer sees these."""

from collections import Counter
from functools import cache

import gymnasium
import numpy as np

CARDS = [*range(1, 10), 10, 10, 10, 10]


def of_table(name, policy):
    """For a toy-text environment, from its table of transitions and under its time limit."""
    env = gymnasium.make(name)
    game, states = env.unwrapped, np.arange(env.observation_space.n)
    masks = np.array([game.action_mask(state) for state in states]) if hasattr(game, "action_mask") else None
    rewards, moves = np.zeros(len(states)), np.zeros((len(states), len(states)))
    for state, action in zip(states, policy(states, mask=masks), strict=True):
        for chance, after, reward, terminated in game.P[state][action]:
            rewards[state] += chance * reward
            moves[state, after] += chance * (not terminated)
    values = np.zeros(len(states))
    for _ in range(env.spec.max_episode_steps or 10_000):
        values = rewards + moves @ values
    return float(game.initial_state_distrib @ values)


def _drawn(hand, card):
    """A hand is its sum, and whether an ace in it counts as 11."""
    total, soft = hand[0] + card, hand[1]
    if card == 1 and total <= 11:
        return total + 10, 1
    return (total - 10, 0) if total > 21 and soft else (total, soft)


@cache
def _dealers_sums(hand):
    if hand[0] >= 17:
        return {hand[0]: 1.0}
    sums = Counter()
    for card in CARDS:
        sums.update({total: chance / 13 for total, chance in _dealers_sums(_drawn(hand, card)).items()})
    return sums


def of_blackjack(policy):
    """Blackjack-v1 follows Sutton and Barto: a natural wins unless the dealer has one too."""

    @cache
    def value(hand, shown, natural=False):
        if hand[0] > 21:
            return -1
        if policy((hand[0], shown, hand[1])):
            return np.mean([value(_drawn(hand, card), shown) for card in CARDS])
        if natural:
            return 1 - {1: 4 / 13, 10: 1 / 13}.get(shown, 0)
        sums = _dealers_sums(_drawn((0, 0), shown))
        return sum(chance * (1 if total > 21 else np.sign(hand[0] - total)) for total, chance in sums.items())

    hands = [_drawn(_drawn((0, 0), first), second) for first in CARDS for second in CARDS]
    return float(np.mean([value(hand, shown, hand[0] == 21) for hand in hands for shown in CARDS]))
