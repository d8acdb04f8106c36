"""The learner's updates a second on each device, beside a plain torch loop. Needs no Ray."""

import copy
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from benchmarks.harness import save, seconds_of
from benchmarks.parts import role, transitions
from distributed.control.flow import Sizes
from distributed.options.resolve import resolve
from flappy_core.messages import Progress, Sample

NETWORKS = {"default": {}, "Bailey's": {"recipe": "bailey"}, "wide": {"network.layers": (512, 512, 512)}}


def plain_loop(settings, rows, device):
    """The same layers and update as a module under autograd. Its batches are on the device, and it never waits."""
    sizes, wanted = (8, *settings.network.layers), settings.learner
    hidden = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]
    online = nn.Sequential(*hidden, nn.Linear(sizes[-1], 3)).to(device)
    target, batches = copy.deepcopy(online), torch.tensor(rows, device=device)
    optimiser = torch.optim.AdamW(online.parameters(), 1e-4, amsgrad=wanted.amsgrad, fused=True)
    parameters = list(target.parameters()), list(online.parameters())

    def values(network, observations):
        outputs = network(observations)
        return outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(1, keepdim=True)

    def train():
        torch.set_flush_denormal(True)
        for batch in batches:
            with torch.no_grad():
                later = values(target, batch[:, 8:16])
                best = (values(online, batch[:, 8:16]) if wanted.double else later).argmax(1, keepdim=True)
                returns = batch[:, 17] + batch[:, 18] * later.gather(1, best)[:, 0]
            loss = nn.functional.huber_loss(
                values(online, batch[:, :8]).gather(1, batch[:, 16:17].long())[:, 0], returns
            )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            with torch.no_grad():
                torch._foreach_lerp_(*parameters, wanted.target_rate)
        loss.item()

    return train


def rates(values):
    settings = resolve(values)
    shape = (Sizes.fit(settings).round, settings.learner.batch_size)
    rows = transitions(shape[0] * shape[1]).rows.reshape(*shape, -1)
    sample = Sample(0, np.zeros(shape, np.int64), np.ones(shape, np.float32), rows).pack()

    def ours(changes):
        learner = role("learner", values | changes)
        return lambda: learner.train(10**6, Progress(), sample)

    rounds = {"CPU, plain loop": plain_loop(settings, rows, "cpu"), "CPU, ours": ours({"device": "cpu"})}
    if torch.cuda.is_available():
        rounds |= {
            "GPU, plain loop": plain_loop(settings, rows, "cuda"),
            "GPU, ours without a graph": ours({"device": "cuda", "learner.cuda_graph": False}),
            "GPU, ours": ours({"device": "cuda"}),
        }
    return {name: shape[0] / seconds_of(train, 3 if "CPU" in name else 21) for name, train in rounds.items()}


def main():
    torch.set_num_threads(1)
    results = {"gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None, "torch": torch.__version__}
    print(results)
    for network, values in NETWORKS.items():
        results[network] = measured = rates(values)
        for name, rate in measured.items():
            print(f"{network:9}{name:27}{rate:9,.0f} a second {rate / measured[f'{name[:3]}, plain loop']:5.1f}x")
    save("learner", results)


if __name__ == "__main__":
    main()
