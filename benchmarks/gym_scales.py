"""Steps until CartPole and Acrobot are solved, with their rewards or observations in other units. Runs are serial."""

import argparse
import statistics
import tempfile
from functools import partial

import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation, TransformReward

import flappy_apex
from benchmarks.harness import save, seeds, spread

TARGETS = {"CartPole-v1": 475, "Acrobot-v1": -100}
UNITS = {"as it is": (1, 1), "rewards x 1e-4": (1e-4, 1), "rewards x 1e4": (1e4, 1), "observations x 1e3": (1, 1e3)}


def in_other_units(on_rewards, on_observations, env):
    space = Box(-np.inf, np.inf, env.observation_space.shape)
    env = TransformObservation(env, lambda observation: observation * np.float32(on_observations), space)
    return TransformReward(env, lambda reward: reward * on_rewards)


def steps_to_solve(env, units, seed):
    with tempfile.TemporaryDirectory() as scratch:
        values = {"wrappers": [partial(in_other_units, *units)], "target_score": TARGETS[env] * units[0]}
        run = flappy_apex.train(
            env=env, serial=True, seed=seed, run_dir=scratch, quiet=True, max_steps=500_000, **values
        )
    return run.summary["steps"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seeds, default=seeds("101-115"))
    parser.add_argument("--envs", nargs="+", default=list(TARGETS), choices=list(TARGETS))
    options, results = parser.parse_args(), {}
    for env in options.envs:
        for name, units in UNITS.items():
            results[f"{env}, {name}"] = steps = [steps_to_solve(env, units, seed) for seed in options.seeds]
            ratio = statistics.median(steps) / statistics.median(results[f"{env}, as it is"])
            print(f"{env}, {name}: {spread(steps, ',.0f')} steps, {ratio:.2f}x", flush=True)
    save("gym_scales", results)


if __name__ == "__main__":
    main()
