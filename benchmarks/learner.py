"""The learner's updates a second on each device, beside a plain torch loop over the same network. Needs no Ray."""

import copy
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from benchmarks.harness import save, side_by_side
from benchmarks.parts import transitions
from distributed.control.flow import Sizes
from distributed.experiment import make_experiment
from distributed.options.resolve import resolve
from flappy_core.messages import Progress, Sample
from flappy_core.user_code import UserCode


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


SMALL_BATCH, SHORT = {"learner.batch_size": 32}, {"flow.round": 8}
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
}


def plain_loop(settings, encoder, rows, device):
    """Dueling DQN under autograd with fused Adam. Its batches are on the device, and it never waits.

    It has no importance weights, priorities or averaged weights.
    """
    wanted, body = settings.learner, encoder(None) if encoder else nn.Sequential(*layers(8, *settings.network.layers))
    online = nn.Sequential(body, nn.Linear(body(torch.zeros(2, 8)).shape[1], 3)).to(device)
    target, batches = copy.deepcopy(online).eval(), torch.tensor(rows.view(np.float32), device=device)
    optimiser = torch.optim.AdamW(online.parameters(), 1e-4, amsgrad=wanted.amsgrad, fused=True)
    parameters = list(target.parameters()), list(online.parameters())

    def values(network, observations):
        outputs = network(observations)
        return outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(1, keepdim=True)

    def train():
        torch.set_flush_denormal(True)
        for batch, taken in zip(batches, batches.view(torch.int32)[..., 16:17].long(), strict=True):
            with torch.no_grad():
                later = values(target, batch[:, 8:16])
                best = (values(online, batch[:, 8:16]) if wanted.double else later).argmax(1, keepdim=True)
                returns = batch[:, 17] + batch[:, 18] * later.gather(1, best)[:, 0]
            loss = nn.functional.huber_loss(values(online, batch[:, :8]).gather(1, taken)[:, 0], returns)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            with torch.no_grad():
                torch._foreach_lerp_(*parameters, wanted.target_rate)
        loss.item()

    return train


def rates(values):
    code, values = UserCode(), {"seed": 0, "learner.learning_rate": 1e-4} | values
    settings = resolve(code.adopt(values))
    shape = (Sizes.fit(settings).round, settings.learner.batch_size)
    rows = transitions(shape[0] * shape[1]).rows.reshape(*shape, -1)
    sample = Sample(0, np.zeros(shape, np.int64), np.ones(shape, np.float32), rows).pack()

    def ours(changes):
        learner = make_experiment(resolve(code.adopt(values | changes)), code).role("learner").build()
        return lambda: learner.train(10**6, Progress(), sample)

    encoder = values.get("encoder")
    rounds = {"CPU, plain loop": plain_loop(settings, encoder, rows, "cpu"), "CPU, ours": ours({"device": "cpu"})}
    if torch.cuda.is_available():
        rounds |= {
            "GPU, plain loop": plain_loop(settings, encoder, rows, "cuda"),
            "GPU, ours without a graph": ours({"device": "cuda", "learner.cuda_graph": False}),
            "GPU, ours": ours({"device": "cuda"}),
        }
    return {name: shape[0] / seconds for name, seconds in side_by_side(rounds, 11).items()}


def main():
    torch.set_num_threads(1)
    results = {"gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None, "torch": torch.__version__}
    print(results)
    for network, values in NETWORKS.items():
        results[network] = measured = rates(values)
        for name, rate in measured.items():
            print(f"{network:28}{name:27}{rate:9,.0f} a second {rate / measured[f'{name[:3]}, plain loop']:6.2f}x")
    save("learner", results)


if __name__ == "__main__":
    main()
