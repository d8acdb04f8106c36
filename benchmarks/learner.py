"""The learner's updates a second beside a plain torch loop's, on a GPU if there is one. Needs no Ray."""

import argparse
import copy
import re
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from benchmarks.harness import save, side_by_side
from benchmarks.parts import transitions
from distributed.control.flow import Sizes
from distributed.experiment import make_experiment
from distributed.options.resolve import resolve
from flappy_core.compression import decompress
from flappy_core.messages import Progress, Sample, Transitions
from flappy_core.transitions import as_records
from flappy_core.user_code import UserCode
from flappy_games.catalog import make_game


def layers(*sizes):
    return [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]


def small(_):
    return nn.Sequential(*layers(8, 64, 64))


def wide(_):
    return nn.Sequential(*layers(8, 512, 512, 512))


def normalised(_):
    return nn.Sequential(nn.BatchNorm1d(8), *layers(8, 64), nn.LayerNorm(64), nn.Dropout(0.1), *layers(64, 64))


def convolutional(_):
    picture = nn.Linear(8, 400), nn.Unflatten(1, (4, 10, 10))
    return nn.Sequential(*picture, nn.Conv2d(4, 16, 3), nn.ReLU(), nn.Flatten(), *layers(1024, 128))


def attention(_):
    tokens = nn.Unflatten(1, (8, 1)), nn.Linear(1, 32)
    return nn.Sequential(*tokens, nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), nn.Flatten())


def nature(_):
    convolutions = nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)
    return nn.Sequential(
        *(part for each in convolutions for part in (each, nn.ReLU())), nn.Flatten(), *layers(3136, 512)
    )


SMALL_BATCH, SHORT = {"learner.batch_size": 32}, {"flow.round": 8}
NATURE = {"picture_size": 84, "network.cnn": "nature", "network.layers": (512,), "network.layer_norm": False}
NETWORKS = {
    "default": {},
    "Bailey's": {"recipe": "bailey"},
    "wide": {"network.layers": (512, 512, 512)} | SHORT,
    "module: default": {"encoder": small},
    "module: default, batch 32": {"encoder": small} | SMALL_BATCH,
    "module: wide": {"encoder": wide} | SHORT,
    "module: wide, batch 32": {"encoder": wide} | SMALL_BATCH,
    "module: norms and dropout": {"encoder": normalised},
    "module: convolution": {"encoder": convolutional} | SHORT,
    "module: attention": {"encoder": attention} | SHORT,
    "Nature's, Pong, batch 32": NATURE | {"env": "ALE/Pong-v5"} | SMALL_BATCH,
    "Nature's, Pong": NATURE | {"env": "ALE/Pong-v5"},
    "Nature's, Seaquest": NATURE | {"env": "ALE/Seaquest-v5"},
}
GPU_ROUNDS = 8  # in each timing


def plain_loop(settings, body, task, rows, device):
    """Dueling DQN under autograd with fused Adam. Its batches are on the device, and it never waits.

    It has no importance weights, priorities, averaged weights or compression.
    """
    wanted, records = settings.learner, as_records(decompress(rows, task.record.itemsize), task.record)
    fields = "observation", "next_observation", "action", "return", "discount"
    columns = [torch.tensor(records[name].copy(), device=device) for name in fields]
    columns[2], body = columns[2].long()[..., None], copy.deepcopy(body)
    last = nn.Linear(body(columns[0][0].float().cpu()).shape[1], 1 + task.actions)
    target = copy.deepcopy(online := nn.Sequential(body, last).to(device)).eval()
    optimiser = torch.optim.AdamW(online.parameters(), 1e-4, amsgrad=wanted.amsgrad, fused=True)
    parameters = list(target.parameters()), list(online.parameters())

    def values(network, observations):
        outputs = network(observations)
        return outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(1, keepdim=True)

    def train(rounds):
        torch.set_flush_denormal(True)
        for now, after, taken, rewards, discounts in list(zip(*columns, strict=True)) * rounds:
            now, after = (now / 255, after / 255) if task.pictures else (now, after)
            with torch.no_grad():
                later = values(target, after)
                best = (values(online, after) if wanted.double else later).argmax(1, keepdim=True)
                returns = rewards + discounts * later.gather(1, best)[:, 0]
            loss = nn.functional.huber_loss(values(online, now).gather(1, taken)[:, 0], returns)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            with torch.no_grad():
                torch._foreach_lerp_(*parameters, wanted.target_rate)
        loss.item()

    return train


def in_turn(learner, sample, rounds):
    """As on a CPU, and under --serial."""
    for _ in range(rounds):
        learner.train(10**6, Progress(), sample)


def overlapped(learner, sample, rounds):
    """As on Ray with a GPU."""
    learner.begin_round(10**6, Progress(), sample)
    for _ in range(rounds - 1):
        learner.begin_round(10**6, Progress(), sample)
        learner.finish_round()
    learner.finish_round()


def a_round(experiment, settings, task):
    """Pictures come from the real game, since the time to decode them depends on what they show."""
    shape = (Sizes.fit(settings).round, settings.learner.batch_size)
    if not task.pictures:
        return transitions(shape[0] * shape[1]).rows.reshape(*shape, -1)
    actor, weights = experiment.role("actor").build(), experiment.role("learner").build().weights()
    played = np.concatenate([Transitions.unpack(actor.play(weights, Progress())[1]).rows for _ in range(4)])
    return np.random.default_rng(0).choice(played, shape)


def contestants(values):
    """Each makes the same number of updates, which is given too."""
    code, values = UserCode(), {"seed": 0, "actors": 4, "learner.learning_rate": 1e-4} | values
    settings = resolve(code.adopt(values))
    task, experiment = make_game(settings).task(), make_experiment(settings, code)
    rows, gpu = a_round(experiment, settings, task), torch.cuda.is_available()
    sample = Sample(0, np.zeros(rows.shape[:2], np.int64), np.ones(rows.shape[:2], np.float32), rows).pack()
    encoder = nature if task.pictures else values.get("encoder")
    body = encoder(None) if encoder else nn.Sequential(*layers(8, *settings.network.layers))

    def ours(drive, **changes):
        wanted = settings.model_copy(update={"learner": settings.learner.model_copy(update=changes)})
        return partial(drive, replace(experiment.role("learner"), settings=wanted).build(), sample)

    trainers = {"plain loop": plain_loop(settings, body, task, rows, "cuda" if gpu else "cpu"), "ours": ours(in_turn)}
    if gpu:
        trainers |= {"ours, overlapped": ours(overlapped), "ours, without a graph": ours(in_turn, cuda_graph=False)}
    rounds = GPU_ROUNDS if gpu else 1
    return {name: partial(train, rounds) for name, train in trainers.items()}, rounds * len(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", default="", help="Only those whose names match this pattern.")
    pattern = parser.parse_args().networks
    torch.set_num_threads(1)
    results = {"gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None, "torch": torch.__version__}
    print(results)
    for network in filter(partial(re.search, pattern), NETWORKS):
        if "env" in NETWORKS[network] and not find_spec("ale_py"):
            print(f"{network:28}needs the atari extra")
            continue
        trainers, updates = contestants(NETWORKS[network])
        times = side_by_side(trainers, 5 if results["gpu"] else 11)
        results[network] = {name: updates / seconds for name, seconds in times.items()}
        for name, rate in results[network].items():
            print(f"{network:28}{name:23}{rate:9,.0f} a second {times['plain loop'] / times[name]:6.2f}x", flush=True)
    save("learner", results)


if __name__ == "__main__":
    main()
