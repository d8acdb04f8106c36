"""The compiled MLP's forward and backward passes, over preallocated tensors.

A small network's update is mostly overhead, so gradients are written out rather than taped; the tests compare them with
autograd. Activations are (units + 1, batch) with a last row of ones, and each matrix has its bias as a last column.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from flappy_core.policy.layers import ACTIVATIONS
from flappy_core.task import Task
from learner.batches import DeviceFeatures
from learner.compiled.products import Products, products_for
from learner.networks import Networks
from learner.settings import LearnerSettings, NetworkSettings
from learner.shapes import linear_layers


class CompiledNetworks(Networks):
    features: DeviceFeatures

    def __init__(self, task: Task, network: NetworkSettings, settings: LearnerSettings, device: torch.device) -> None:
        """Weights are drawn as torch's linear layers draw them."""
        layers = linear_layers(network, task.feature_count, task.actions)
        self._shapes = {name: (units, inputs + 1) for name, (units, inputs) in layers.items()}
        drawn = [(2 * torch.rand(units * (inputs + 1)) - 1) / math.sqrt(inputs) for units, inputs in layers.values()]
        self.online = torch.cat(drawn).to(device)
        self.target, self.gradient = self.online.clone(), torch.zeros_like(self.online)
        self.online_buffers, self.target_buffers = {}, {}
        self.features, self._size = DeviceFeatures(task.features, device), settings.batch_size
        self._columns = self._size * (1 + settings.double)  # double DQN runs both observations in one pass
        design = ACTIVATIONS[network.activation], products_for(device, settings, max(map(len, drawn)))
        self._online = _Passes(self._matrices(self.online), *design, self._columns)
        self._online.bind_backward(self._matrices(self.gradient), self._size)
        self._target = _Passes(self._matrices(self.target), *design, self._size)

    def _matrices(self, parameters: Tensor) -> list[Tensor]:
        parts = parameters.split([math.prod(shape) for shape in self._shapes.values()])
        return [part.view(shape) for part, shape in zip(parts, self._shapes.values(), strict=True)]

    def named(self, parameters: Tensor) -> dict[str, Tensor]:
        views: dict[str, Tensor] = {}
        for name, matrix in zip(self._shapes, self._matrices(parameters), strict=True):
            views |= {f"{name}.weight": matrix[:, :-1], f"{name}.bias": matrix[:, -1]}
        return views

    def prepare(self, columns: Sequence[Tensor]) -> list[Tensor]:
        return [self.features(columns)]

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        (features,) = inputs
        both = self._columns > self._size
        online = self._online.forward(features if both else features[:, : self._size])
        return online, self._target.forward(features[:, self._size :])

    def backward(self, gradient: Tensor) -> None:
        self._online.backward(gradient)


class _Passes:
    """Taking a view costs as much as a small operation, so each pass is a list of calls that hold their views."""

    def __init__(self, matrices: list[Tensor], bounds: tuple[float, float], products: Products, columns: int) -> None:
        self._matrices, self._bounds, self._products = matrices, bounds, products
        self._inputs = inputs = [_rows(matrix, matrix.shape[1], columns) for matrix in matrices]
        if not products.needs_rows:  # so that wide observations, which come one after another, are not transposed
            inputs[0] = inputs[0].new_ones(columns, len(inputs[0])).T
        self._features, self._outputs = inputs[0][:-1], matrices[-1].new_empty(len(matrices[-1]), columns)
        self._forward = [
            products.bind(products.activate, matrix, before, after[:-1], *bounds)
            for matrix, before, after in zip(matrices, inputs, inputs[1:], strict=False)
        ]
        last = matrices[-1], inputs[-1], self._outputs
        self._forward.append(products.bind(products.activate, *last, -math.inf, math.inf))

    def bind_backward(self, gradients: list[Tensor], trained: int) -> None:
        """For the first `trained` columns."""
        products, matrices = self._products, self._matrices
        slopes = [_rows(matrix, len(matrix), trained) for matrix in matrices]  # the gradient of each layer's sums
        self._last_slopes, self._backward = slopes[-1], []
        for layer, gradient in reversed(list(enumerate(gradients))):
            before = self._inputs[layer][:, :trained]
            self._backward.append(products.bind(products.correlate, slopes[layer], before, gradient))
            if layer:
                parts = matrices[layer][:, :-1].T, slopes[layer], before[:-1], slopes[layer - 1]
                self._backward.append(products.bind(products.pass_back, *parts, *self._bounds))

    def forward(self, features: Tensor) -> Tensor:
        """(features, columns) to (outputs, columns), which the next pass overwrites."""
        self._features.copy_(features)
        for step in self._forward:
            step()
        return self._outputs

    def backward(self, gradient: Tensor) -> None:
        self._last_slopes.copy_(gradient)
        for step in self._backward:
            step()


def _rows(like: Tensor, rows: int, columns: int) -> Tensor:
    """Ones, with a cache line between rows: rows that lie a power of two apart would evict each other."""
    return like.new_ones(rows, columns + 16)[:, :columns]
