"""Episodes recorded through the project's PLE adapter. With PLE on PYTHONPATH, run this module to record them again."""

import gzip
import json
from pathlib import Path

import numpy as np

from flappy_games.flappy.level import Course, Level

RECORDINGS = Path(__file__).parents[2] / "data" / "ple-recordings.jsonl.gz"
LEVELS = [Level(), Level(256, 256, 100), Level(298, 512, 110), Level(123, 300, 130), Level(333, 190, 80)]


def read(path):
    with gzip.open(path) as file:
        return [json.loads(line) for line in file]


def pilot(observations, rng, slips):
    """Steers for the gap well enough to pass pipes, and slips often enough to crash in every way."""
    steady = observations[:, 0] + observations[:, 1] > observations[:, 4] - 34
    return (steady ^ (rng.random(len(observations)) < slips)).astype(np.int64)


def record():
    from flappy_games.flappy.ple_engine import PleEngine

    rng = np.random.default_rng(0)
    for level in LEVELS:
        engine = PleEngine(level, 1, np.random.SeedSequence(0))
        for slips, velocity in [(0, 0), (0, -8), (0.01, 10), (0.05, 3), (0.3, -5), (1, 7)]:
            course = Course(level, rng.choice(level.tops, 16).tolist(), velocity)
            engine.follow(course)
            episode = {"actions": [], "rewards": [], "states": [engine.observations[0].tolist()], "terminated": False}
            while not episode["terminated"] and len(episode["actions"]) < 200:
                actions = pilot(engine.observations, rng, slips)
                step = engine.step(actions)
                episode["actions"].append(int(actions[0]))
                episode["rewards"].append(float(step.rewards[0]))
                episode["states"].append(engine.observations[0].tolist())
                episode["terminated"] = bool(step.terminated[0])
            yield course.as_dict() | episode


if __name__ == "__main__":
    RECORDINGS.write_bytes(gzip.compress("".join(json.dumps(e) + "\n" for e in record()).encode(), mtime=0))
