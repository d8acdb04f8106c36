"""Train CartPole with a network of your own.

From a shell: flappy train --env CartPole-v1 --encoder examples.encoder:Encoder
"""

from torch import nn

import flappy_apex


class Encoder(nn.Module):
    """A residual block. It gets float32 observations, unscaled, and gives (N, features)."""

    def __init__(self, space, width=64):
        super().__init__()
        self.embed = nn.Sequential(nn.BatchNorm1d(space.shape[0]), nn.Linear(space.shape[0], width))
        self.block = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))

    def forward(self, observations):
        x = self.embed(observations)
        return (x + self.block(x)).relu()


if __name__ == "__main__":
    run = flappy_apex.train(env="CartPole-v1", encoder=Encoder, serial=True, seed=1)
    # The stored policy needs neither torch nor this file.
    print(run.outcome, flappy_apex.load_policy(run).q_values([0, 0, 0.05, 0]))
