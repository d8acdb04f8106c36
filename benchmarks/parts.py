"""The speed of each part on one core, at a small and a large size. Needs no Ray; `--parts learner` also times a GPU."""

import argparse
import importlib.util

import numpy as np

from actors.games.catalog import make_engine, make_task
from benchmarks.harness import save, seconds_of
from distributed.flow import Sizes
from distributed.layering import resolve
from distributed.roles import Role
from flappy_core.messages import Priorities, Progress, Sample, Transitions


def role(kind, values):
    settings = resolve({"seed": 0, "actors": 8, "shards": 1} | values)
    return Role(kind, 0, 0, settings, make_task(settings)).build()


def transitions(count):
    rng = np.random.default_rng(0)
    rows = rng.uniform(0, 200, (count, 19)).astype(np.float32)
    rows[:, -3:] = np.column_stack([rng.integers(2, size=count), rng.random(count), np.full(count, 0.95)])
    return Transitions(rows, rng.random(count, np.float32))


def engines():
    cases = [
        ({}, 1),
        ({}, 1024),
        ({"env": "bars"}, 1024),
        *[({"engine": "ple"}, 1)] * bool(importlib.util.find_spec("ple")),
    ]
    for values, games in cases:
        settings = resolve(values)
        engine = make_engine(settings, games, np.random.SeedSequence(0))
        script = np.int64(np.random.default_rng(0).random((2000, games)) < (0.06 if settings.kind == "flappy" else 0.5))

        def play(engine=engine, script=script):
            for actions in script:
                if np.count_nonzero(crashed := engine.step(actions).crashed):
                    engine.reset(crashed)

        yield (
            f"{settings.env}, {settings.engine}, {games:,} at once, with resets: steps",
            script.size / seconds_of(play),
        )


def actor():
    weights = role("learner", {}).weights()
    for games, message in ((8, 512), (256, 8192)):
        playing = role("actor", {"actor.games": games, "flow.message": message})
        yield f"{games} games: transitions", message / seconds_of(lambda p=playing: p.play(weights, Progress()), 30)


def shard():
    message = transitions(8192).pack()
    for capacity in (100_000, 1_000_000, 20_000_000):
        filled = role("replay", {"replay.capacity": capacity})
        while filled.insert(message).size < capacity:
            pass
        keys = Sample.unpack(filled.sample(64, 512, 1.0)[1]).keys.ravel()
        update = Priorities(0, keys, transitions(len(keys)).priorities).pack()
        yield f"{capacity:,}: priorities updated", len(keys) / seconds_of(lambda s=filled, u=update: s.update(u), 30)
        yield f"{capacity:,}: transitions sampled", len(keys) / seconds_of(lambda s=filled: s.sample(64, 512, 1.0), 30)
        yield f"{capacity:,}: transitions inserted", 8192 / seconds_of(lambda s=filled: s.insert(message), 30)


def messages():
    for count in (128, 32_768):
        sent = transitions(count)
        yield (
            f"{count:,} packed and unpacked: transitions",
            count / seconds_of(lambda s=sent: Transitions.unpack(s.pack()), 30),
        )


def learner():
    import torch

    devices = {"cpu": {"device": "cpu"}}
    if torch.cuda.is_available():
        devices |= {"GPU, eager": {"device": "cuda", "learner.cuda_graph": False}, "GPU, graph": {"device": "cuda"}}
    for name, values in (("default network", {}), ("Bailey's network", {"recipe": "bailey"})):
        settings = resolve(values)
        shape = (Sizes.fit(settings).round, settings.learner.batch_size)
        rows = transitions(shape[0] * shape[1]).rows.reshape(*shape, -1)
        sample = Sample(0, np.zeros(shape, np.int64), np.ones(shape, np.float32), rows).pack()
        for where, device in devices.items():
            learning = role("learner", values | device)
            seconds = seconds_of(lambda r=learning, s=sample: r.train(10**6, Progress(), s), 15)
            yield f"{name}, batch {shape[1]}, {where}: updates", shape[0] / seconds


def main():
    parts = {part.__name__: part for part in (engines, actor, shard, messages, learner)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    results = {}
    for name in parser.parse_args().parts:
        for case, rate in parts[name]():
            results[f"{name}: {case}"] = rate
            print(f"{name:9}{case} a second {rate:,.0f}", flush=True)
    save("parts", results)


if __name__ == "__main__":
    main()
