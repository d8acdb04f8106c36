"""The speed of each part on one core, at a small and a large size. `benchmarks.learner` has the learner's."""

import argparse
import tempfile
from itertools import cycle
from pathlib import Path

import numpy as np

from benchmarks.harness import HAS_PLE, save, seconds_of, train
from distributed.experiment import make_experiment
from distributed.options.resolve import resolve
from flappy_core.messages import Priorities, Progress, Sample, Transitions
from flappy_core.policy.policy import load_policy
from flappy_core.progress import finish
from flappy_core.spec import ObservationSpec
from flappy_core.storage.run_folder import RunFolder
from flappy_core.transitions import as_rows, transition_dtype
from flappy_games.catalog import make_game
from flappy_games.flappy.level import Level
from flappy_games.flappy.proof.check import check

MESSAGE, ROUND = 8192, 64 * 512


def role(kind, values):
    settings = resolve({"seed": 0, "actors": 8, "shards": 1} | values)
    return make_experiment(settings).role(kind).build()


def transitions(count, size=8, actions=2):
    rng, records = np.random.default_rng(0), np.zeros(count, transition_dtype(ObservationSpec.vector(size)))
    records["observation"], records["next_observation"] = 200 * rng.random((2, count, size), np.float32)
    records["action"], records["return"], records["discount"] = (
        rng.integers(actions, size=count),
        rng.random(count),
        0.95,
    )
    return Transitions(as_rows(records), rng.random(count, np.float32))


def steps_a_second(values, games):
    """With random flaps, and so with many resets."""
    settings = resolve(values)
    engine = make_game(settings).engine(games, np.random.SeedSequence(0))
    script = np.int64(np.random.default_rng(0).random((2000, games)) < (0.06 if settings.env == "flappy" else 0.5))

    def play():
        for actions in script:
            if np.count_nonzero(crashed := engine.step(actions).terminated):
                engine.reset(crashed)

    return script.size / seconds_of(play)


def plain_ple_steps_a_second():
    """PLE as its own examples drive it. Our adapter is faster, since it keeps PLE from drawing."""
    engine = make_game(resolve({"engine": "ple"})).engine(1, np.random.SeedSequence(0))
    ple, script = engine._ples[0], np.random.default_rng(0).random(2000) < 0.06
    ple.game.screen.set_clip(None)
    flap, glide = ple.getActionSet()

    def play():
        for flaps in script:
            ple.act(flap if flaps else glide)
            ple.getGameState()
            if ple.game_over():
                ple.reset_game()

    return len(script) / seconds_of(play)


def engines():
    for env, games in (("flappy", 1), ("flappy", 1024), ("bars", 1), ("bars", 1024)):
        yield f"{env}, {games:,} at once: steps", steps_a_second({"env": env}, games)
    if HAS_PLE:
        yield "real PLE: steps", plain_ple_steps_a_second()
        yield "real PLE under --engine ple: steps", steps_a_second({"engine": "ple"}, 1)


def actor():
    weights = role("learner", {}).weights()
    for games, message in ((8, 512), (256, 8192)):
        playing = role("actor", {"actor.games": games, "flow.message": message})
        yield f"{games} games: transitions", message / seconds_of(lambda p=playing: p.play(weights, Progress()), 30)


def changing_errors():
    """Two sets, to be written in turn: a tree may skip the work for a priority that stays the same."""
    return np.random.default_rng(0).random((2, ROUND), np.float32)


def shard_actions(capacity):
    message, filled = transitions(MESSAGE).pack(), role("replay", {"replay.capacity": capacity})
    while filled.insert(message).size < capacity:
        pass
    keys = Sample.unpack(filled.sample(ROUND // 512, 512, 1.0)[1]).keys.ravel()
    updates = cycle([Priorities(0, keys, errors).pack() for errors in changing_errors()])
    return {
        "updated": lambda: filled.update(next(updates)),  # first, while its keys are still stored
        "sampled": lambda: filled.sample(ROUND // 512, 512, 1.0),
        "inserted": lambda: filled.insert(message),
    }


def replay_rates(actions):
    return {name: (MESSAGE if name == "inserted" else ROUND) / seconds_of(act, 30) for name, act in actions.items()}


def shard():
    for capacity in (100_000, 1_000_000, 20_000_000):
        for name, rate in replay_rates(shard_actions(capacity)).items():
            yield f"{capacity:,}: transitions {name}", rate


def messages():
    for count in (128, 32_768):
        sent = transitions(count)
        yield (
            f"{count:,} packed and unpacked: transitions",
            count / seconds_of(lambda s=sent: Transitions.unpack(s.pack()), 30),
        )


def proof():
    with tempfile.TemporaryDirectory() as scratch:
        for size in ({"width": 256, "height": 256}, {"width": 288, "height": 512}):
            run = Path(scratch) / str(size["width"])
            train(run, "--serial", "--seed", 101, *(f"--{name}={value}" for name, value in size.items()))

            def states(policy=load_policy(run), level=Level(**size)):  # noqa: B008
                return finish(check(policy, level, 10**9)).states

            yield f"{size['width']} x {size['height']}, {states():,} in all: states", states() / seconds_of(states, 3)


def checkpoint():
    with tempfile.TemporaryDirectory() as scratch:
        for size in (100_000, 10_000_000):
            run, filled = Path(scratch) / str(size), ("--replay.capacity", size, "--replay.warmup", size)
            train(run, "--serial", "--max-updates", 1, *filled)
            *_, last = (row for row in RunFolder(run).read_metrics() if row["kind"] == "checkpoint")
            yield f"{size:,} written and synced: transitions", last["replay_size"] / last["checkpoint_seconds"]


def main():
    parts = {part.__name__: part for part in (engines, actor, shard, messages, proof, checkpoint)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    results = {}
    for name in parser.parse_args().parts:
        for case, rate in parts[name]():
            results[f"{name}: {case}"] = rate
            print(f"{name:11}{case} a second {rate:,.0f}", flush=True)
    save("parts", results)


if __name__ == "__main__":
    main()
