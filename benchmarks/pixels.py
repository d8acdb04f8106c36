"""Learning from pictures: scores against seconds from the command, beside Stable-Baselines3's DQN and PPO.

Each trainer's policies are kept as it goes, then scored in the same fresh games. Other flags go to our command.
"""

import argparse
import math
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import in_fresh_process, save, seeds, spread, start, summary_of
from distributed.options.resolve import resolve
from flappy_core.policy.policy import load_policy
from flappy_games.catalog import make_game
from flappy_games.scoring import Match, Results, Scorer


class Task(NamedTuple):
    settings: dict
    seconds: float
    games: int
    """That each score rests on."""


TASKS = {
    "flappy": Task({"view": "pixels"}, 180, 20),
    "flappy-ple": Task({"view": "pixels", "engine": "ple"}, 600, 6),
    "breakout": Task({"env": "MinAtar/Breakout-v1"}, 300, 100),
    "asterix": Task({"env": "MinAtar/Asterix-v1"}, 300, 100),
    "space-invaders": Task({"env": "MinAtar/SpaceInvaders-v1"}, 300, 100),
    "freeway": Task({"env": "MinAtar/Freeway-v1"}, 300, 20),
    "seaquest": Task({"env": "MinAtar/Seaquest-v1"}, 300, 100),
    "pong": Task({"env": "PongNoFrameskip-v4"}, 300, 8),
}
RACED, PEER_SECONDS = ("flappy", "breakout", "pong"), 300


def game_of(task):
    return make_game(resolve(TASKS[task].settings))


def score(task, policy):
    """Of anything with a policy's `act`."""
    game = game_of(task)
    match, results = Match(np.random.SeedSequence(12345), TASKS[task].games, game.scoring.max_score), Results()
    with closing(Scorer(game, match.seed)) as scorer:
        list(scorer.play(policy, match, results))
    return results.mean


def ours(task, seed, flags):
    """Each policy that the run stored, with when; and its summary."""
    own = [f"--{name}={value}" for name, value in TASKS[task].settings.items()]
    with tempfile.TemporaryDirectory() as run:
        began, stored, over = time.monotonic(), [], False
        process = start(*own, "--seed", seed, "--run-dir", run, "--max-seconds", TASKS[task].seconds, *flags)
        while not over:
            time.sleep(1)
            over, path = process.poll() is not None, Path(run) / "policy.msgpack"
            if path.exists() and (policy := load_policy(path)).updates != (stored[-1][1].updates if stored else -1):
                stored.append((time.monotonic() - began, policy))
        assert process.returncode == 0, process.communicate()[0]
        return stored, summary_of(run)


def seconds_to(task, stored, wanted):
    return next((seconds for seconds, policy in stored if score(task, policy) >= wanted), math.inf)


def peer(task, algorithm, seed):
    from benchmarks.peers import pixels

    return pixels.train(task, algorithm, seed, PEER_SECONDS, pixels.tuned()[task][algorithm])


def race(task, runs, seed):
    peers = {algorithm: in_fresh_process(peer, task, algorithm, seed) for algorithm in ("DQN", "PPO")}
    for algorithm, result in peers.items():
        print(f"{task}, {algorithm}:", ", ".join(f"{name} {value:,.4g}" for name, value in result.items()), flush=True)
    best = max(peers.values(), key=lambda result: result["score"])
    times = [seconds_to(task, stored, best["score"]) for stored, _ in runs]
    print(f"{task}: ours reaches that in {spread(times)} s, {best['seconds'] / statistics.median(times):.1f}x sooner")
    return peers | {"our_seconds": times}


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--seeds", type=seeds, default=seeds("101-103"))
    parser.add_argument("--tasks", nargs="+", choices=list(TASKS), default=[*RACED, "asterix", "space-invaders"])
    parser.add_argument("--no-peers", action="store_true")
    options, flags = parser.parse_known_args()
    if not options.no_peers:
        from benchmarks.peers.pixels import tuned

        if missing := " ".join(task for task in options.tasks if task in RACED and task not in tuned()):
            parser.error(f"run python -m benchmarks.peers.pixels --tasks {missing} first, or give --no-peers.")
    results = {}
    for task in options.tasks:
        runs = [ours(task, seed, flags) for seed in options.seeds]
        scores = [score(task, stored[-1][1]) for stored, _ in runs]
        steps, solved = [s["steps"] for _, s in runs], [s["wall_seconds"] for _, s in runs if s["outcome"] == "solved"]
        rates = [s["transitions_trained"] / s["training_seconds"] for _, s in runs]
        results[task] = {"scores": scores, "steps": steps, "trained_per_second": rates, "solved_after": solved}
        figures = f"score {spread(scores)}, {spread(steps, ',.0f')} steps, {spread(rates, ',.0f')} trained/s"
        print(f"{task}: {figures}, {len(solved)} solved", flush=True)
        if task in RACED and not options.no_peers:
            results[task] |= race(task, runs, options.seeds[0])
    save("pixels", results)


if __name__ == "__main__":
    main()
