"""The shapes of the built-in convolutional encoders. Needs no torch.

A picture is first folded: each square patch of it becomes one pixel with that many more channels. A 2 x 2 convolution
over patches of 4 is exactly an 8 x 8 one at stride 4, and a CPU does it several times faster than over a few channels.
"""

import math
from typing import NamedTuple

from flappy_core.errors import InputError
from flappy_core.pictures import Layout
from flappy_core.task import Task

_SMALL_SIDE, _MEDIUM_SIDE, _LEAST_NATURE_SIDE = 16, 64, 36
WIDTH = 16
"""Each convolution's channels are a multiple of this, and so fill the vectors of `learner.compiled.sites`."""


class Convolution(NamedTuple):
    channels: int
    kernel: int
    stride: int = 1
    covers: bool = False
    """Whether sides are padded where the kernel would otherwise miss their last pixels."""

    def padding(self, side: int) -> int:
        return int(self.covers and (side < self.kernel or (side - self.kernel) % self.stride > 0))


class Cnn(NamedTuple):
    """Of one picture."""

    layout: Layout
    patch: int
    convolutions: tuple[Convolution, ...]

    @property
    def maps(self) -> list[tuple[int, int, int]]:
        """The height, the width and the channels of the folded picture, and of what each convolution gives."""
        layout, patch = self.layout, self.patch
        maps = [(-(-layout.height // patch), -(-layout.width // patch), layout.channels * patch**2)]
        for each in self.convolutions:
            height, width = ((side + 2 * each.padding(side) - each.kernel) // each.stride + 1 for side in maps[-1][:2])
            maps.append((height, width, each.channels))
        return maps

    @property
    def outputs(self) -> int:
        return math.prod(self.maps[-1])


def pick_cnns(task: Task, name: str) -> list[Cnn]:
    """One for each picture, by `network.cnn`."""
    if name != "none" and not task.pictures:
        raise InputError(f"network.cnn ({name}) needs a picture, and the game gives {task.spec}")
    return [] if name == "none" else [_pick(picture.layout(task.spec), name) for picture in task.pictures]


def _pick(layout: Layout, name: str) -> Cnn:
    shorter, longer = sorted((layout.height, layout.width))
    if name == "nature" and shorter < _LEAST_NATURE_SIDE:
        raise InputError(f"Nature's network needs sides of {_LEAST_NATURE_SIDE} or more, and a picture has {shorter}")
    if name == "nature" or (longer > _MEDIUM_SIDE and shorter >= _LEAST_NATURE_SIDE):
        return Cnn(layout, 4, (Convolution(32, 2), Convolution(64, 4, 2), Convolution(64, 3)))
    if longer <= _SMALL_SIDE:
        return Cnn(layout, 1, (Convolution(16, 3),))
    return Cnn(layout, 2 if longer <= 2 * _SMALL_SIDE else 4, (Convolution(32, 1), Convolution(32, 3, 2, covers=True)))
