"""How an update's time, a run's memory and the policy's size grow with the observation and with the actions."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks.harness import save
from flappy_core.storage.run_folder import RunFolder

SIZES = (500, 5000)
UPDATES = 320
KINDS = {"compiled MLP": [], "module": ["--network.layer-norm"]}


class Wide(gymnasium.Env):
    def __init__(self, values=4, actions=2):
        self.observation_space = gymnasium.spaces.Box(-1, 1, (values,))
        self.action_space = gymnasium.spaces.Discrete(actions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(self.observation_space.shape, np.float32), {}

    def step(self, action):
        return self.reset()[0], float(action % 2), False, False, {}


gymnasium.register("Wide-v0", Wide, max_episode_steps=20)


def measure(what, size, flags):
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "distributed.launch", "--serial", "--seed", "1", "--until", "budget", *flags]
        command += ["--env", "benchmarks.growth:Wide-v0", "--env-kwargs", f"{{{what}: {size}}}"]
        process = subprocess.Popen(
            [*command, "--max-updates", str(UPDATES), "--run-dir", scratch], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        rows = [row for row in RunFolder(scratch).read_metrics() if row.get("learner_time")][1:]
        working = [(1 - row["learner_time"]["waiting"]) / row["updates_per_second"] for row in rows]
        return {
            "ms an update": 1e3 * float(np.median(working)),
            "MB at most": usage.ru_maxrss / 1e3,
            "kB of policy": Path(scratch, "policy.msgpack").stat().st_size / 1e3,
        }


def main():
    results = {}
    for kind, flags in KINDS.items():
        for what in ("values", "actions"):
            small, large = results[f"{kind}, {what}"] = [measure(what, size, flags) for size in SIZES]
            figures = (
                f"{name} {small[name]:,.4g} to {large[name]:,.4g} ({large[name] / small[name]:.1f}x)" for name in small
            )
            print(f"{kind}, {SIZES[0]} to {SIZES[1]} {what}:", "; ".join(figures), flush=True)
    save("growth", results)


if __name__ == "__main__":
    main()
