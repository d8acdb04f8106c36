"""Helpers that several test files use."""

import importlib.util
import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from actors.evaluator import Evaluator
from actors.settings import EvaluationSettings
from flappy_core.codec import unpack
from flappy_core.policy.layers import Layer, LayerStack
from flappy_core.policy.policy import Policy
from flappy_core.storage.checkpoints import newest_checkpoint
from flappy_core.user_code import UserCode
from flappy_games.catalog import make_game
from flappy_games.engine import Engine, Step
from flappy_games.flappy.game import Flappy
from flappy_games.settings import GameSettings

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
ACTION, RETURN, DISCOUNT = -3, -2, -1  # columns of `to_table`
LAUNCH = [sys.executable, "-m", "distributed.launch"]
FLAPPY = [sys.executable, "-m", "flappy_apex"]

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the reference recordings are not beside this checkout")
needs_ple = pytest.mark.skipif(importlib.util.find_spec("ple") is None, reason="real PLE is not on PYTHONPATH")
starts_ray = pytest.mark.xdist_group("ray")  # one at a time, since each takes all the cores

# A serial run that takes a fraction of a second.
TINY = {
    "serial": True,
    "seed": 7,
    "actors": 3,
    "until": "budget",
    "max_updates": 40,
    "actor.games": 8,
    "flow.message": 128,
    "flow.round": 8,
    "flow.samples_per_insert": 4,
    "learner.batch_size": 32,
    "network.layers": [16],
    "replay.capacity": 2000,
    "replay.warmup": 300,
    "evaluation.every": 16,
    "evaluation.episodes": 4,
}


def flags(values):
    def text(value):
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    return [f"--{name}={text(value)}" for name, value in values.items()]


def seed(number=0):
    return np.random.SeedSequence(number)


def a_game(**settings):
    """Functions may stand for its environment and its wrappers."""
    code = UserCode()
    return make_game(GameSettings(**code.adopt(settings)), code)


def random_policy(number=0, **game):
    task, rng = a_game(**game).task(), np.random.default_rng(number)
    layers = Layer.of(rng.normal(size=(8, task.feature_count + 1)), 0), Layer.of(rng.normal(size=(2, 9)))
    return Policy(task.spec, task.features, LayerStack(layers), names=task.names, game=task.game)


def to_rows(floats):
    """From a table of a vector observation, the next one, the action, the return and the discount."""
    rows = np.array(floats, np.float32)
    rows.view(np.int32)[..., -3] = rows[..., -3].astype(np.int32)
    return rows.view(np.uint8)


def to_table(rows):
    table = rows.view(np.float32).copy()
    table[..., ACTION] = rows.view(np.int32)[..., ACTION]
    return table


def saved_state(run):
    return newest_checkpoint(Path(run) / "checkpoints", print).state


def saved_tensors(run):
    return unpack(saved_state(run)["learner"])["tensors"]


def summary_of(run):
    path = Path(run) / "summary.json"
    return json.loads(path.read_text()) if path.exists() else {"outcome": None, "updates": 0, "workers": {}}


def without_phases(output):
    """Which phases last long enough to be announced depends on the machine."""
    return re.sub(r"(?m)^.*\.\.\. \(\d+ s\)\n", "", output)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)
    return result


def run(command, status=0, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=400, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def alive(processes):
    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if running(process)]


def environment(**changes):
    return os.environ | {name: str(value) for name, value in changes.items()}


def evaluated(policy, game, request, number=0):
    evaluator = Evaluator(game, EvaluationSettings(), seed(number))
    result = evaluator.begin(policy.pack(), request)
    while result is None:
        result = evaluator.go_on()
    return result


class CountingEngine(Engine):
    """Shows (episode, step). Game g's episodes last lengths[g] steps, and step t of each pays `reward(t)`."""

    def __init__(self, lengths, reward=lambda step: step + 1.0):
        self.lengths, self.reward = np.array(lengths), reward
        self.observations = np.zeros((len(lengths), 2), np.float32)
        self.observations[:, 0] = 1000 * np.arange(len(lengths))

    def step(self, actions):
        rewards = np.float32(self.reward(self.observations[:, 1]))
        self.observations[:, 1] += 1
        return Step(rewards, self.observations[:, 1] >= self.lengths)

    def reset(self, games):
        self.observations[games, 0] += 1
        self.observations[games, 1] = 0


def played_on(engine):
    """A game whose actor gets this engine."""

    class Given(Flappy):
        def _engine(self, *_):
            return engine

    return Given(GameSettings())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
