"""Small environments for the tests to bend."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv

import flappy_apex

QUICK = {"serial": True, "seed": 1, "quiet": True}
BRIEF = QUICK | {"max_updates": 32, "evaluation": {"episodes": 5}}


class Cue(gymnasium.Env):
    """Ten rounds, with a point for naming the sign of the first value."""

    observation_space, action_space, rounds = spaces.Box(-1, 1, (2,)), spaces.Discrete(2), 10

    def draw(self):
        return self.np_random.uniform(-1, 1, 2)

    def show(self):
        self.values = np.float32(self.draw())
        return self.values

    def info(self):
        return {}

    def pay(self, action):
        return float(action == (self.values[0] > 0))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round = 0
        return self.show(), self.info()

    def step(self, action):
        self.round += 1
        reward = self.pay(action)
        return self.show(), reward, self.round == self.rounds, False, self.info()


class SameStart(CartPoleEnv):
    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return super().reset(seed=0)

    def step(self, action):
        self.steps += 1
        return *super().step(action)[:3], self.steps == 200, {}


def cue_with(**changes):
    """A new class, which cannot be imported."""
    return type("Changed", (Cue,), changes)


def learns(env, target=9.5, **more):
    return flappy_apex.train(env=env, target_score=target, max_updates=2000, **QUICK | more)
