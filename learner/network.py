"""The network's forward and backward passes, over preallocated tensors.

A small network's update is mostly overhead, so gradients are written out rather than taped; the tests compare them with
autograd. Activations are (units + 1, batch) with a last row of ones, as in `flappy_core.policy`.
"""

import math

import torch
from torch import Tensor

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

    def __init__(self, parameters: Tensor, layout: Layout, settings: NetworkSettings, columns: int, trained: int = 0):
        self.weights = Weights(parameters, layout)
        self._low, self._high = ACTIVATIONS[settings.activation]
        self._trained = trained
        self._activations = [parameters.new_ones(units + 1, columns) for units, _ in layout.shapes[:-1]]
        self._units = [activation[:-1] for activation in self._activations]
        self._gradient = torch.zeros_like(self.weights.dense)
        # Taking a view costs as much as a small operation, so the backward pass takes its views once.
        self._backward = list(
            zip(
                split_matrices(self._gradient, layout)[1:],
                [matrix[:, :-1].T for matrix in self.weights.matrices[1:]],
                [activation[:, :trained].T for activation in self._activations],
                [units[:, :trained] for units in self._units],
                strict=False,
            )
        )[::-1]
        self._first_gradient = split_matrices(self._gradient, layout)[0]

    def forward(self, features: Tensor) -> Tensor:
        """(features + 1, columns) to (outputs, columns)."""
        x = features
        for matrix, activation, units in zip(self.weights.matrices, self._activations, self._units, strict=False):
            torch.mm(matrix, x, out=units).clamp_(self._low, self._high)
            x = activation
        return self.weights.matrices[-1].mm(x)

    def backward(self, features: Tensor, gradient: Tensor) -> Tensor:
        """The parameters' gradient, from that of the trained columns of the last forward pass's outputs."""
        for matrix_gradient, transposed, inputs, units in self._backward:
            torch.mm(gradient, inputs, out=matrix_gradient)
            gradient = torch.ops.aten.hardtanh_backward(transposed.mm(gradient), units, self._low, self._high)
        torch.mm(gradient, features[:, : self._trained].T, out=self._first_gradient)
        return self.weights.gradient(self._gradient)
