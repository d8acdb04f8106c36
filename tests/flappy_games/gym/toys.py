"""Small environments for the tests to bend."""

import copy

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


class Drift(gymnasium.Env):
    """A red or a green bar drifts left or right. From the second of five steps, a point for naming both.

    One frame cannot show the direction, nor a grey one the colour. Two blue pixels tell the episode and the step.
    """

    observation_space, action_space = spaces.Box(0, 255, (10, 10, 3), np.uint8), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.colour, self.rightward, self.x, self.mark = self.np_random.integers([2, 2, 10, 256])
        self.steps = 0
        return self.picture(), {}

    def picture(self):
        picture = np.zeros((10, 10, 3), np.uint8)
        picture[:, (self.x + self.steps * (2 * self.rightward - 1)) % 10, self.colour] = 255
        picture[0, :2, 2] = self.mark, self.steps
        return picture

    def step(self, action):
        reward = float(self.steps > 0 and action == 2 * self.colour + self.rightward)
        self.steps += 1
        return self.picture(), reward, self.steps == 5, False, {}


class Noise(gymnasium.Env):
    """Samples of any space, after `blank` steps of zeros, which compress far better."""

    action_space = spaces.Discrete(3)

    def __init__(self, space=None, blank=0):
        self.observation_space, self.blank = copy.deepcopy(space) or spaces.Box(0, 255, (20, 20), np.uint8), blank

    def observe(self):
        self.blank -= 1
        return self.observation_space.sample() if self.blank < 0 else self.observation_space.low

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observe(), {}

    def step(self, action):
        return self.observe(), float(action), bool(self.np_random.random() < 0.2), False, {}
