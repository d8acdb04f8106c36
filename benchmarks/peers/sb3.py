"""Stable-Baselines3 on our engines with our features, or on a plain Gymnasium environment."""

import gymnasium
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from benchmarks.peers.judging import TIME_LIMIT, Referee, features_of


class EngineVecEnv(VecEnv):
    """As thin as its interface allows, so that the peer pays nothing for using our engine."""

    time_limit = TIME_LIMIT

    def __init__(self, game, games, seed):
        self.engine, self.features = game.engine(games, np.random.SeedSequence(seed)), features_of(game)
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
        ended, infos = step.terminated | (self.lengths >= self.time_limit), [{}] * self.num_envs
        if step.truncated is not None:
            ended |= step.truncated
        if ended.any():
            last = self.reset()
            for game in np.flatnonzero(ended):
                infos[game] = {"terminal_observation": last[game], "TimeLimit.truncated": not step.terminated[game]}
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
        self.referee, self.act, self.every, self.limit, self.due = referee, act, every, seconds, every or 0

    def _on_training_start(self):
        self.referee.start()

    def _on_step(self):
        if self.num_timesteps >= self.due if self.every else self.referee.due:
            self.due += self.every or 0
            trained = self.model._n_updates * self.model.batch_size if hasattr(self.model, "q_net") else 0
            if self.referee.examine(self.act, self.model.policy, self.num_timesteps, trained):
                return False
        return self.referee.seconds < self.limit


def own_terms(steps, games, *, decay_steps=None, relu=False, samples_per_insert=None, target_updates=None, **settings):
    """The library's settings, from some that mean the same at any number of games."""
    if relu:
        settings["policy_kwargs"] = {"activation_fn": torch.nn.ReLU}
    if decay_steps:
        rate = settings["learning_rate"]
        settings["learning_rate"] = LinearSchedule(rate, rate * settings.pop("final_rate_share"), decay_steps / steps)
    if samples_per_insert:
        steps_an_update = settings["batch_size"] / samples_per_insert
        settings["train_freq"] = max(round(steps_an_update / games), 1)
        settings["gradient_steps"] = max(round(games / steps_an_update), 1)
        settings["target_update_interval"] = int(target_updates * steps_an_update)
        settings["exploration_fraction"] = decay_steps / 4 / steps
    return settings


def train(algorithm, game, seed, *, steps=10**9, every=None, games=1, seconds=600, threads=1, judging=None, **settings):
    """Train for `steps`, or until solved or out of `seconds`. Examinations go by `every` steps, or by the clock."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    ours = game.kind != "gymnasium"
    env = (
        EngineVecEnv(game, games, seed)
        if ours
        else make_vec_env(game.settings.env, games, env_kwargs={"render_mode": None})
    )
    normalizer = VecNormalize(env, gamma=settings.get("gamma", 0.99)) if settings.pop("normalize", False) else None
    settings = own_terms(steps, games, **settings)
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", normalizer or env, seed=seed, device="cpu", **settings)

    def act(policy, observations):
        with torch.no_grad():
            observations = normalizer.normalize_obs(observations) if normalizer else observations
            inputs = torch.from_numpy(env.features(observations) if ours else observations)
            if algorithm == "DQN":
                return policy.q_net.q_net(inputs).argmax(1).numpy()
            return policy.action_net(policy.mlp_extractor.policy_net(inputs)).argmax(1).numpy()

    referee = Referee(game, seed, **judging or {})
    model.learn(steps, Stopwatch(referee, act, every, seconds), log_interval=None)
    return referee.result()
