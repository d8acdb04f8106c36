"""The training command on an environment whose steps wait: what it learns, and whether it keeps to its budget."""

import argparse
import tempfile
import time

import gymnasium
import numpy as np

import flappy_apex
from benchmarks.harness import save, seeds, train

CASES = {
    "40 ms, serial, 60 s": (0.04, "--serial", "--max-seconds", 60),
    "5 ms, serial, 5 s": (0.005, "--serial", "--max-seconds", 5),
    "1 s, on Ray, 90 s": (1, "--max-seconds", 90),
}


class Cue(gymnasium.Env):
    """Ten rounds, with a point for naming the sign of the first value."""

    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (2,)), gymnasium.spaces.Discrete(2)

    def __init__(self, seconds=0):
        self.seconds = seconds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round, self.values = 0, np.float32(self.np_random.uniform(-1, 1, 2))
        return self.values, {}

    def step(self, action):
        time.sleep(self.seconds)
        reward = float(action == (self.values[0] > 0))
        self.round, self.values = self.round + 1, np.float32(self.np_random.uniform(-1, 1, 2))
        return self.values, reward, self.round == 10, False, {}


def attempt(seed, seconds, *flags):
    with tempfile.TemporaryDirectory() as run:
        env = "--env", "benchmarks.slow_env:Cue", "--env-kwargs", f"{{seconds: {seconds}}}"
        summary = train(run, *env, "--seed", seed, *flags)
        result = {name: summary[name] for name in ("command_seconds", "steps", "updates", "restarts")}
        games = (summary["final_evaluation"] or {}).get("episodes", 0)
        return result | {"final_games": games, "score": flappy_apex.evaluate(run, 1000, env_kwargs={"seconds": 0}).mean}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seeds, default=seeds("101-105"))
    options, results = parser.parse_args(), {}
    for name, case in CASES.items():
        for seed in options.seeds if "--serial" in case else options.seeds[:1]:
            results[f"{name}, seed {seed}"] = result = attempt(seed, *case)
            print(f"{name}, seed {seed}:", ", ".join(f"{key} {value:.4g}" for key, value in result.items()), flush=True)
    save("slow_env", results)


if __name__ == "__main__":
    main()
