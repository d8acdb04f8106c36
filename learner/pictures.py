"""Pictures in torch: from the replay's own dtype to folded, channels-last inputs, and the encoder that takes those."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from flappy_core.policy.features import Features, Scaling
from flappy_core.task import Task
from learner.batches import DeviceFeatures
from learner.cnn import Cnn


def fold(values: Tensor, cnn: Cnn) -> Tensor:
    """From (N, ...) to (N, height, width, channels), as in `Cnn.maps`. Sides are padded with zeros to whole patches."""
    (planes, height, width, depth), patch, (rows, columns, channels) = cnn.layout, cnn.patch, cnn.maps[0]
    x = values.reshape(-1, planes, height, width * depth)
    if height % patch or width % patch:
        x = functional.pad(x, (0, -width % patch * depth, 0, -height % patch))
    as_words = x.dtype == torch.uint8 and patch * depth % 4 == 0  # torch moves one value at a time
    x = x.view(torch.int32) if as_words else x
    x = x.reshape(-1, planes, rows, patch, columns, x.shape[-1] // columns).permute(0, 2, 4, 1, 3, 5)
    x = x.contiguous().view(torch.uint8) if as_words else x
    return x.reshape(-1, rows, columns, channels)


class PictureEncoder(nn.ModuleList):
    """It computes in the dtype of its input, from float32 weights."""

    def __init__(self, cnn: Cnn, activation: str) -> None:
        super().__init__()
        self._activation = getattr(functional, activation)
        for each, (height, width, channels) in zip(cnn.convolutions, cnn.maps, strict=False):
            padding = each.padding(height), each.padding(width)
            self.append(nn.Conv2d(channels, each.channels, each.kernel, each.stride, padding))

    def forward(self, folded: Tensor) -> Tensor:
        x = folded.permute(0, 3, 1, 2)
        for layer in self.children():
            assert isinstance(layer, nn.Conv2d) and layer.bias is not None
            weight, bias = layer.weight.to(x.dtype), layer.bias.to(x.dtype)
            x = self._activation(functional.conv2d(x, weight, bias, layer.stride, layer.padding), inplace=True)
        return x.permute(0, 2, 3, 1).flatten(1)


class PictureFeatures:
    """What `QNetwork.parts` would make of the features, without ever holding a picture as float32."""

    def __init__(self, task: Task, cnns: Sequence[Cnn], device: torch.device, dtype: torch.dtype) -> None:
        self._cnns = {picture.place: cnn for picture, cnn in zip(task.pictures, cnns, strict=True)}
        self.dtype = dtype
        self._others = DeviceFeatures(self._without_pictures(task.features), device)
        self.scalings = {
            place: Scaling(*(x.to(device) for x in self._folded(task.features, place))) for place in self._cnns
        }

    def _without_pictures(self, features: Features) -> Features:
        kept = (each for place, each in enumerate(features.encodings) if place not in self._cnns)
        return replace(features, encodings=tuple(kept))

    def load(self, features: Features) -> None:
        self._others.load(self._without_pictures(features))
        for place, scaling in self.scalings.items():
            for ours, new in zip(scaling, self._folded(features, place), strict=True):
                ours.copy_(new, non_blocking=True)

    def _folded(self, features: Features, place: int) -> list[Tensor]:
        return [fold(torch.tensor(array), self._cnns[place]) for array in features.encodings[place]]

    def inputs(self, columns: Sequence[Tensor]) -> list[Tensor]:
        return [self.vector(columns).to(self.dtype), *(self._scaled(columns[place], place) for place in self._cnns)]

    def vector(self, columns: Sequence[Tensor]) -> Tensor:
        """The features of all that is no picture."""
        others, first = [x for place, x in enumerate(columns) if place not in self._cnns], columns[0]
        return self._others(others).mT if others else first.new_empty(*first.shape[:2], 0)

    def _scaled(self, column: Tensor, place: int) -> Tensor:
        """bfloat16 holds every byte, but would round other numbers before their offset is gone."""
        scaling, column = self.scalings[place], column.view(torch.uint8) if column.dtype == torch.bool else column
        exact = self.dtype if column.element_size() == 1 else scaling.shift.dtype
        folded = fold(column, self._cnns[place]).to(exact)
        return Scaling(*(x.to(exact) for x in scaling))(folded).to(self.dtype).unflatten(0, column.shape[:2])
