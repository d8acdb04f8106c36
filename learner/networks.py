"""What the update needs from a network, which the compiled MLP and torch modules both give.

Trained parameters lie in one flat tensor, so that Adam and the blends are a few operations whatever the network is.
Outputs are (units, N).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor, nn

from learner.batches import DeviceFeatures
from learner.pictures import PictureFeatures


class Networks(ABC):
    """The online network and its target."""

    features: DeviceFeatures | PictureFeatures | None
    """None where an encoder takes the columns themselves."""
    online: Tensor
    target: Tensor
    gradient: Tensor
    """Of the online parameters, as the last `backward` left it."""
    online_buffers: dict[str, Tensor]
    """What the network holds but does not train: buffers and frozen parameters."""
    target_buffers: dict[str, Tensor]
    encoders: Sequence[nn.Module] = ()
    """Each copy of a user's."""

    @abstractmethod
    def named(self, parameters: Tensor) -> dict[str, Tensor]:
        """Views of any tensor that is laid out as the parameters are, by the names of `learner.shapes`."""

    @abstractmethod
    def prepare(self, columns: Sequence[Tensor]) -> list[Tensor]:
        """From a chunk's columns, (batches, 2 * size, ...), to what `forward` takes of each batch."""

    @abstractmethod
    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The online outputs for the observations, then under double DQN the next ones; and the target's for those."""

    @abstractmethod
    def backward(self, gradient: Tensor) -> None:
        """From the gradient of the online outputs for the observations."""
