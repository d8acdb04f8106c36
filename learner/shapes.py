"""The names and shapes of a network's weights, which both kinds of network share. Needs no torch.

The names are those of `learner.modules.QNetwork`. A noisy layer also has a `_scale` beside its weight and its bias.
"""

import math
from collections.abc import Mapping

import numpy as np

from flappy_core.policy.layers import ACTIVATIONS, Layer, LayerStack
from flappy_core.task import Task
from learner.cnn import pick_cnns
from learner.settings import NetworkSettings

Weights = dict[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]


def convolved_count(task: Task, network: NetworkSettings) -> int:
    """The values that reach the linear layers. Each convolution halves the sides, padding odd ones."""
    if not network.convolutions:
        return task.feature_count + sum(cnn.outputs - math.prod(cnn.layout) for cnn in pick_cnns(task, network.cnn))
    assert task.grid is not None
    rows, columns = (-(-side // 2 ** len(network.convolutions)) for side in task.grid)
    return network.convolutions[-1] * rows * columns


def output_units(network: NetworkSettings, actions: int) -> int:
    return (actions + (network.dueling != "none")) * network.atoms


def linear_layers(network: NetworkSettings, inputs: int, actions: int) -> dict[str, tuple[int, int]]:
    """The units and the inputs of each. Split streams take a half each of a last hidden layer that is twice as wide."""
    layers = {}
    for depth, units in enumerate(network.layers):
        width = units * (2 if network.split_streams and depth + 1 == len(network.layers) else 1)
        layers[f"hidden.{depth}"], inputs = (width, inputs), width
    if network.split_streams:
        return layers | {"value": (network.atoms, inputs // 2), "advantage": (actions * network.atoms, inputs // 2)}
    return layers | {"output": (output_units(network, actions), inputs)}


def weight_shapes(task: Task, network: NetworkSettings) -> Shapes:
    """Of a network with no encoder."""
    shapes: Shapes = {}
    for depth, (before, channels) in enumerate(zip((1, *network.convolutions), network.convolutions, strict=False)):
        shapes |= {f"convolutions.{depth}.weight": (channels, before, 2, 2), f"convolutions.{depth}.bias": (channels,)}
    for number, cnn in enumerate(pick_cnns(task, network.cnn)):
        for depth, ((channels, kernel, *_), (*_, before)) in enumerate(zip(cnn.convolutions, cnn.maps, strict=False)):
            shapes[f"pictures.{number}.{depth}.weight"] = channels, before, kernel, kernel
            shapes[f"pictures.{number}.{depth}.bias"] = (channels,)
    for name, (units, inputs) in linear_layers(network, convolved_count(task, network), task.actions).items():
        for suffix in ("", "_scale") if network.noise else ("",):
            shapes |= {f"{name}.weight{suffix}": (units, inputs), f"{name}.bias{suffix}": (units,)}
        if network.layer_norm and name.startswith("hidden"):
            shapes |= {f"{name.replace('hidden', 'norms')}.{part}": (units,) for part in ("weight", "bias")}
    return shapes


def layer_names(network: NetworkSettings) -> list[str]:
    return list(linear_layers(network, inputs=1, actions=1))


def with_bias(weights: Mapping[str, np.ndarray], layer: str, suffix: str = "") -> np.ndarray:
    return np.column_stack([weights[f"{layer}.weight{suffix}"], weights[f"{layer}.bias{suffix}"]])


def to_stack(weights: Weights, network: NetworkSettings, with_noise: bool) -> LayerStack:
    """Split streams become one layer, with zeros where a stream does not read the other's half."""

    def matrices(suffix: str) -> list[np.ndarray]:
        found = [with_bias(weights, name, suffix) for name in layer_names(network)]
        if not network.split_streams:
            return found
        *hidden, value, advantage = found
        half = value.shape[1] - 1
        return [*hidden, np.vstack([np.insert(value, [half] * half, 0, 1), np.insert(advantage, [0] * half, 0, 1)])]

    *hidden, last = matrices("")
    layers = (*(Layer.of(matrix, *ACTIVATIONS[network.activation]) for matrix in hidden), Layer.of(last))
    return LayerStack(layers, tuple(matrices("_scale")) if with_noise else ())


def from_stack(stack: LayerStack, network: NetworkSettings) -> Weights:
    matrices = [layer.matrix for layer in stack.layers]
    if network.split_streams:
        last, half = matrices.pop(), network.layers[-1]
        matrices += [np.delete(last[: network.atoms], slice(half, 2 * half), 1), last[network.atoms :, half:]]
    weights: Weights = {}
    for name, matrix in zip(layer_names(network), matrices, strict=False):
        weights |= {f"{name}.weight": matrix[:, :-1], f"{name}.bias": matrix[:, -1]}
    return weights


def misfit(weights: Mapping[str, np.ndarray], shapes: Shapes) -> str | None:
    """The first difference between stored weights and a network's shapes. Scales of noise may be missing."""
    for name in {**shapes, **weights}:
        stored, wanted = weights[name].shape if name in weights else None, shapes.get(name)
        is_noise = name.endswith("_scale") and not name.startswith("encoder.")
        if stored != wanted and not (is_noise and stored is None):
            stored_text, wanted_text = ("none" if shape is None else shape for shape in (stored, wanted))
            return f"{name} is {stored_text} there and {wanted_text} here"
    return None
