"""Convolutions on one CPU core that skip the background, which is most of a game's screen.

The background goes through the layers once. For each picture, only what its differing patches reach is computed, as a
change from that. Outputs and gradients are those of the plain convolutions, whichever picture stands as background.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from flappy_core.policy.features import Scaling
from learner.cnn import Cnn, Convolution
from learner.compiled import sites
from learner.pictures import fold


class Rules(NamedTuple):
    """Of one layer, for one batch. Tap t joins the rows of the pairs from `starts[t]` up to `starts[t + 1]`."""

    owners: np.ndarray
    positions: np.ndarray
    """These two are of the output's sites."""
    starts: np.ndarray
    sources: np.ndarray
    targets: np.ndarray


class SparseBatch(NamedTuple):
    rows: Tensor
    rules: list[Rules]
    """For each convolution, and then for the first linear layer."""

    def sums(self, convolutions: Sequence[Any], bounds: tuple[float, float], weight: Tensor) -> Tensor:
        """(N, units) of the first linear layer, with no bias. `weight` is its (inputs, units) for this picture."""
        rows = self.rows
        for layer, rules in zip(convolutions, self.rules, strict=False):
            rows = _Layer.apply(rows, layer.weight.flatten(2).permute(2, 1, 0), layer.bias, rules, *bounds)
        taps, no_bias = weight.unflatten(0, (-1, rows.shape[1])), weight.new_zeros(weight.shape[1])
        rows = _Layer.apply(rows, taps, no_bias, self.rules[-1], -math.inf, math.inf)
        return rows[1:] + rows[0]


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(saved: Any, rows: Tensor, taps: Tensor, bias: Tensor, rules: Rules, low: float, high: float) -> Tensor:
        inputs, weights, biases = (x.detach().contiguous().numpy() for x in (rows, taps, bias))
        sums = np.zeros((len(rules.owners), len(biases)), np.float32)
        sites.multiply(rules.starts, rules.sources, rules.targets, inputs, weights, sums)
        sites.activate(rules.positions, sums, biases, low, high, out := np.empty_like(sums))
        saved.all = inputs, weights, sums, rules, low, high
        return torch.from_numpy(out)

    @staticmethod
    def backward(saved: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weights, sums, rules, low, high), gradient = saved.all, gradients[0].contiguous().numpy()
        sites.pass_back(rules.positions, sums, low, high, gradient)  # in place: nothing else reads this gradient
        of_taps, of_bias = np.zeros_like(weights), gradient[: rules.owners.searchsorted(1)].sum(0)
        sites.correlate(rules.starts, rules.sources, rules.targets, inputs, gradient, of_taps)
        of_rows = torch.zeros(inputs.shape) if saved.needs_input_grad[0] else None
        if of_rows is not None:
            taps = sites.transposed(weights)
            sites.multiply(rules.starts, rules.targets, rules.sources, gradient, taps, of_rows.numpy())
        return of_rows, torch.from_numpy(of_taps), torch.from_numpy(of_bias), None, None, None


def _reach(each: Convolution, before: Sequence[int], after: Sequence[int]) -> np.ndarray:
    """As `sites.link` takes it."""
    found: list[list[tuple[int, int]]] = [[] for _ in range(before[0] * before[1])]
    for output, (row, column) in enumerate(np.ndindex(*after[:2])):
        for tap, (down, right) in enumerate(product(range(each.kernel), repeat=2)):
            y = row * each.stride + down - each.padding(before[0])
            x = column * each.stride + right - each.padding(before[1])
            if 0 <= y < before[0] and 0 <= x < before[1]:
                found[y * before[1] + x].append((tap, output))
    most = max(map(len, found))
    return np.array([pairs + [(-1, -1)] * (most - len(pairs)) for pairs in found], np.int32)


class Sifter:
    """Makes sparse batches of one picture's column of bytes."""

    def __init__(self, cnn: Cnn, scaling: Scaling) -> None:
        """`scaling` is folded, and may change in place."""
        (_, height, width, depth), maps = cnn.layout, cnn.maps
        self._places = fold(torch.arange(math.prod(cnn.layout), dtype=torch.int32), cnn).flatten(0, 2).contiguous()
        self._scaling = [x.view(self._places.shape).numpy() for x in scaling]
        y, x, _ = np.indices((height, width, depth), np.int32) // cnn.patch
        self._patches = (y * maps[0][1] + x).ravel()
        every = np.arange(maps[-1][0] * maps[-1][1], dtype=np.int32)
        self._reaches = [
            *map(_reach, cnn.convolutions, maps, maps[1:]),
            np.stack([every, 0 * every], 1)[:, None].copy(),
        ]

    def __call__(self, column: Tensor, most: float) -> SparseBatch | None:
        """None if more than `most` of all patches differ from the background."""
        pictures = column.flatten(1).view(torch.uint8).numpy()
        background = sites.background_of(pictures)
        found = sites.find_sites(pictures, background, self._patches)
        if len(found[0]) > len(self._places) * (1 + most * len(pictures)):
            return None
        rows, rules = sites.scaled_patches(pictures, background, *found, self._places.numpy(), *self._scaling), []
        for reach in self._reaches:
            rules.append(Rules(*sites.link(*found, reach, len(pictures))))
            found = rules[-1][:2]
        return SparseBatch(torch.from_numpy(rows), rules)
