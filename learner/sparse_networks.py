"""The torch modules, with `learner.sparse` in place of their convolutions wherever that is faster."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from flappy_core.policy.layers import ACTIVATIONS
from flappy_core.task import Task
from learner.blueprint import Blueprint
from learner.cnn import pick_cnns
from learner.module_networks import ModuleNetworks
from learner.modules import Linear, QNetwork
from learner.pictures import PictureFeatures
from learner.settings import LearnerSettings
from learner.sparse import Sifter, SparseBatch

# The share of patches up to which skipping the rest pays.
_MOST_PATCHES = {torch.float32: 0.85, torch.bfloat16: 0.5}


class SparseNetworks(ModuleNetworks):
    """A chunk's inputs are two lists, of each batch's observations and of its next ones."""

    features: PictureFeatures

    def __init__(self, task: Task, blueprint: Blueprint, settings: LearnerSettings, device: torch.device) -> None:
        super().__init__(task, blueprint, settings, device)
        cnns, self._bounds = pick_cnns(task, blueprint.network.cnn), ACTIVATIONS[blueprint.network.activation]
        self._sifters = {
            place: Sifter(cnn, each) for cnn, (place, each) in zip(cnns, self.features.scalings.items(), strict=True)
        }
        self._widths = [cnn.outputs for cnn in cnns]

    def named(self, parameters: Tensor) -> dict[str, Tensor]:
        """The first linear layer lies in memory as the compiled loops read it."""
        named = super().named(parameters)
        return named | {name: x.view(x.shape[::-1]).T for name, x in named.items() if name.startswith("hidden.0.w")}

    def prepare(self, columns: Sequence[Tensor]) -> list[Any]:
        halves = slice(self._size), slice(self._size, None)
        return [[self._sifted([x[half] for x in batch]) for batch in zip(*columns, strict=True)] for half in halves]

    def _sifted(self, columns: Sequence[Tensor]) -> list[Any]:
        most, chunk = _MOST_PATCHES[self.features.dtype], [x[None] for x in columns]
        pictures = [sift(columns[place], most) for place, sift in self._sifters.items()]
        if all(pictures):
            return [self.features.vector(chunk)[0].float(), *pictures]
        return [x[0] for x in self.features.inputs(chunk)]

    def _halves(self, inputs: Sequence[Any]) -> tuple[Any, Any]:
        return inputs[0], inputs[1]

    def run(self, module: QNetwork, inputs: Sequence[Any]) -> Tensor:
        (vector, *pictures), layer = inputs, module.hidden[0]
        if not isinstance(pictures[0], SparseBatch):
            return super().run(module, inputs)
        assert isinstance(layer, Linear)
        weight, bias = layer.drawn()
        of_vector, *weights = weight.T.split([vector.shape[1], *self._widths])
        sums = torch.addmm(bias, vector, of_vector)
        for picture, encoder, part in zip(pictures, module.pictures, weights, strict=True):
            sums = sums + picture.sums(list(encoder.children()), self._bounds, part)
        return module.from_sums(sums)
