"""Stable-Baselines3 on our engines with our features, or on a plain Gymnasium environment."""

import gymnasium
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from actors.games.catalog import make_engine
from benchmarks.peers.judging import Referee, features_of

TIME_LIMIT = 1000


class EngineVecEnv(VecEnv):
    """As thin as its interface allows, so that the peer pays nothing for using our engine."""

    def __init__(self, game, games, seed):
        self.engine, self.features = make_engine(game, games, np.random.SeedSequence(seed)), features_of(game)
        self.lengths = np.zeros(games, np.int64)
        space = gymnasium.spaces.Box(-np.inf, np.inf, self.reset().shape[1:])
        super().__init__(games, space, gymnasium.spaces.Discrete(2))

    def reset(self):
        return self.features(self.engine.observations)

    def step_async(self, actions):
        self.actions = actions.astype(np.int64)

    def step_wait(self):
        step = self.engine.step(self.actions)
        self.lengths += 1
        ended, infos = step.crashed | (self.lengths >= TIME_LIMIT), [{}] * self.num_envs
        if ended.any():
            last = self.reset()
            for game in np.flatnonzero(ended):
                infos[game] = {"terminal_observation": last[game], "TimeLimit.truncated": not step.crashed[game]}
            self.engine.reset(ended)
            self.lengths[ended] = 0
        return self.reset(), step.rewards.copy(), ended, infos

    def get_attr(self, *_):
        return [None] * self.num_envs

    def env_is_wrapped(self, *_):
        return [False] * self.num_envs

    def close(self):
        pass

    set_attr = env_method = None


class Stopwatch(BaseCallback):
    def __init__(self, referee, act, every, seconds):
        super().__init__()
        self.referee, self.act, self.every, self.limit, self.due = referee, act, every, seconds, every

    def _on_training_start(self):
        self.referee.start()

    def _on_step(self):
        if self.num_timesteps >= self.due:
            self.due += self.every
            if self.referee.examine(self.act, self.model.policy, self.num_timesteps):
                return False
        return self.referee.seconds < self.limit


def train(algorithm, game, seed, *, steps, every, games=1, seconds=600, threads=1, judging=None, **settings):
    """Train for `steps`, or until solved or out of `seconds`, with an examination after each `every` steps."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    ours = game.kind != "gymnasium"
    env = EngineVecEnv(game, games, seed) if ours else gymnasium.make(game.env)
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", env, seed=seed, device="cpu", **settings)

    def act(policy, observations):
        with torch.no_grad():
            inputs = torch.from_numpy(env.features(observations) if ours else observations)
            return policy._predict(inputs, deterministic=True).numpy()

    referee = Referee(game, seed, **judging or {})
    model.learn(steps, Stopwatch(referee, act, every, seconds), log_interval=None)
    trained = model._n_updates * settings.get("batch_size", 0) if algorithm == "DQN" else None
    return referee.result() | {"trained": trained}
