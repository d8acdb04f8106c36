"""The network's forward and backward passes, over preallocated tensors.

A small network's update is mostly overhead, so gradients are written out rather than taped; the tests compare them with
autograd. Activations are (units + 1, batch) with a last row of ones, as in `flappy_core.policy.policy`.
"""

import math

import torch
from torch import Tensor

from learner.compiled.products import Products
from learner.layout import ACTIVATIONS, Layout
from learner.settings import NetworkSettings


def split_matrices(flat: Tensor, layout: Layout) -> list[Tensor]:
    parts = flat.split([math.prod(shape) for shape in layout.shapes])
    return [part.view(shape) for part, shape in zip(parts, layout.shapes, strict=True)]


def initial_parameters(layout: Layout, settings: NetworkSettings, generator: torch.Generator) -> Tensor:
    """Weights as torch's linear layers draw them, followed in a noisy network by the scale of each one's noise."""
    bound = torch.from_numpy(layout.fan_in).float().rsqrt()
    means = (2 * torch.rand(layout.size, generator=generator) - 1) * bound
    return torch.cat([means, settings.noise * bound]) if settings.noise else means


class Weights:
    """The dense matrices that a vector of parameters stands for. For a plain network they are views of it."""

    def __init__(self, parameters: Tensor, layout: Layout) -> None:
        self.parameters, self._size = parameters, layout.size
        self.noisy = len(parameters) > layout.size
        self._index = None if layout.index is None else torch.from_numpy(layout.index).to(parameters.device)
        self._noise = parameters.new_zeros(layout.size)
        self.dense = self.expand(parameters[: layout.size])
        if self.noisy:
            self.dense = self.dense.clone()
        self.matrices = split_matrices(self.dense, layout)

    def expand(self, vector: Tensor) -> Tensor:
        return vector if self._index is None else torch.nn.functional.pad(vector, (0, 1)).index_select(0, self._index)

    def refresh(self, noise: Tensor | None) -> None:
        """Follow a change of the parameters, with one standard normal draw for each weight of a noisy network."""
        if noise is not None:
            self._noise = noise
            self.dense.copy_(self.expand(self.parameters[: self._size].addcmul(self.parameters[self._size :], noise)))
        elif self._index is not None:
            self.dense.copy_(self.expand(self.parameters))

    def gradient(self, dense: Tensor) -> Tensor:
        """From the gradient of the matrices to that of the parameters."""
        if self._index is not None:
            dense = dense.new_zeros(self._size + 1).index_add_(0, self._index, dense)[:-1]
        return torch.cat([dense, dense * self._noise]) if self.noisy else dense


class Network:
    """Runs `columns` observations at a time, of which the first `trained` can be back-propagated."""

    def __init__(
        self,
        parameters: Tensor,
        layout: Layout,
        settings: NetworkSettings,
        products: Products,
        columns: int,
        trained: int = 0,
    ) -> None:
        self.weights = Weights(parameters, layout)
        self._gradient = torch.zeros_like(self.weights.dense)
        matrices, bounds = self.weights.matrices, ACTIVATIONS[settings.activation]
        inputs = [_rows(parameters, size, columns) for _, size in layout.shapes]
        slopes = [_rows(parameters, units, trained) for units, _ in layout.shapes]  # the gradient of each layer's sums
        self._features, self._last_slopes = inputs[0], slopes[-1]
        self._outputs = parameters.new_empty(len(matrices[-1]), columns)

        # Taking a view costs as much as a small operation, so each pass is a list of calls that hold their views.
        self._forward = [
            products.bind(products.activate, matrix, before, after[:-1], *bounds)
            for matrix, before, after in zip(matrices, inputs, inputs[1:], strict=False)
        ]
        self._forward.append(
            products.bind(products.activate, matrices[-1], inputs[-1], self._outputs, -math.inf, math.inf)
        )
        self._backward = []
        for layer, gradient in reversed(list(enumerate(split_matrices(self._gradient, layout)))):
            before = inputs[layer][:, :trained]
            self._backward.append(products.bind(products.correlate, slopes[layer], before, gradient))
            if layer:
                parts = matrices[layer][:, :-1].T, slopes[layer], before[:-1], slopes[layer - 1]
                self._backward.append(products.bind(products.pass_back, *parts, *bounds))

    def forward(self, features: Tensor) -> Tensor:
        """(features + 1, columns) to (outputs, columns), which the next pass overwrites."""
        self._features.copy_(features)
        for step in self._forward:
            step()
        return self._outputs

    def backward(self, gradient: Tensor) -> Tensor:
        """The parameters' gradient, from that of the trained columns of the last forward pass's outputs."""
        self._last_slopes.copy_(gradient)
        for step in self._backward:
            step()
        return self.weights.gradient(self._gradient)


def _rows(like: Tensor, rows: int, columns: int) -> Tensor:
    """Ones, with a cache line between rows: rows that lie a power of two apart would evict each other."""
    return like.new_ones(rows, columns + 16)[:, :columns]
