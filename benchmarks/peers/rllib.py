"""RLlib's DQN on our vector environment with our features."""

import logging
import os
import tempfile
from contextlib import ExitStack

import gymnasium
import numpy as np
import torch
from gymnasium.wrappers.vector import TransformObservation
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from benchmarks.peers.judging import TIME_LIMIT, Referee, features_of, game_of
from distributed.runtimes.on_ray.connecting import connect
from flappy_core.silence import silence

ENV = "FlappyWithFeatures-v0"


def vector_env(num_envs, **_):
    games = gymnasium.make_vec("flappy_apex:FlappyBird-PLE-v0", num_envs, max_episode_steps=TIME_LIMIT)
    features = features_of(game_of({}))
    one = gymnasium.spaces.Box(-np.inf, np.inf, features(games.observation_space.sample()).shape[1:])
    return TransformObservation(games, features, gymnasium.vector.utils.batch_space(one, num_envs), one)


gymnasium.register(ENV, vector_entry_point=vector_env)


def train(game, seed, *, seconds, games, runners, batch_size, samples_per_insert, judging=None, **settings):
    """With 0 runners the games are played in this process."""
    torch.set_num_threads(1)
    os.environ["TEST_TMPDIR"] = (scratch := tempfile.TemporaryDirectory()).name  # where RLlib keeps its logs
    played = max(batch_size // samples_per_insert, 8 * games * max(runners, 1))  # a fragment must hold n_step steps
    prioritized, decay_steps = settings.pop("prioritized"), settings.pop("decay_steps")
    kind = {"type": "PrioritizedEpisodeReplayBuffer", "alpha": 0.6, "beta": 0.4}
    config = (
        DQNConfig()
        .environment(f"{__name__}:{ENV}")
        .env_runners(
            num_env_runners=runners,
            num_envs_per_env_runner=games,
            num_cpus_per_env_runner=0,
            rollout_fragment_length=played // games // max(runners, 1),
            gym_env_vectorize_mode="vector_entry_point",
        )
        .rl_module(
            model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], fcnet_activation="relu", head_fcnet_hiddens=[])
        )
        .training(
            train_batch_size_per_learner=batch_size,
            training_intensity=samples_per_insert,
            target_network_update_freq=settings.pop("target_updates") * batch_size // samples_per_insert,
            num_steps_sampled_before_learning_starts=1000,
            replay_buffer_config=(kind if prioritized else {"type": "EpisodeReplayBuffer"}) | {"capacity": 100_000},
            epsilon=[(0, 0.2), (decay_steps, 0.005)],
            **settings,
        )
        .reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=2 * played)
        .debugging(seed=seed, log_level="ERROR")
    )
    with ExitStack() as cleanup, scratch:
        connect(cleanup, None, "flappy", owns_process=False)
        logging.disable(logging.WARNING)
        with silence():
            algorithm = config.build_algo()
        cleanup.callback(algorithm.stop)
        module, features = algorithm.learner_group._learner.module["default_policy"], features_of(game)

        def act(_, observations):
            with torch.no_grad():
                inputs = {"obs": torch.from_numpy(features(observations))}
                return module.compute_q_values(inputs)["qf_preds"].argmax(1).numpy()

        referee = Referee(game, seed, **judging or {})
        while referee.seconds < seconds and not referee.solved:
            result = algorithm.train()
            trained = result.get("learners", {}).get("default_policy", {}).get("num_module_steps_trained_lifetime", 0)
            if referee.due:
                referee.examine(act, None, result["env_runners"]["num_env_steps_sampled_lifetime"], trained)
        return referee.result()
