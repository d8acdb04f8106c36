"""The network as an ordinary torch module: a user's encoder or convolutions, then linear layers."""

import copy
import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from flappy_core.errors import InputError
from flappy_core.policy.layers import factorised_noise
from flappy_core.task import Task
from learner.blueprint import Blueprint
from learner.cnn import pick_cnns
from learner.pictures import PictureEncoder, fold
from learner.shapes import convolved_count, linear_layers


class Linear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        weight, bias = self.drawn()
        return functional.linear(inputs, weight.to(inputs.dtype), bias.to(inputs.dtype))

    def by_unit(self, inputs: Tensor) -> Tensor:
        """(units, N) in place of (N, units), which spares the heads a slow transposition."""
        weight, bias = self.drawn()
        return torch.addmm(bias[:, None], weight, inputs.T)

    def drawn(self) -> tuple[Tensor, Tensor]:
        return self.weight, self.bias


class NoisyLinear(Linear):
    """With factorised Gaussian noise. It has none until the first `resample`."""

    def __init__(self, inputs: int, units: int, scale: float) -> None:
        super().__init__(inputs, units)
        self.weight_scale = nn.Parameter(torch.full_like(self.weight, scale / math.sqrt(inputs)))
        self.bias_scale = nn.Parameter(torch.full_like(self.bias, scale / math.sqrt(inputs)))
        self._noise: list[Tensor] = []

    def resample(self) -> None:
        self._noise[:] = factorised_noise(*(torch.randn(size, device=self.bias.device) for size in self.weight.shape))

    def drawn(self) -> tuple[Tensor, Tensor]:
        if not self._noise:
            return super().drawn()
        weight, bias = self._noise
        return self.weight.addcmul(self.weight_scale, weight), self.bias.addcmul(self.bias_scale, bias)


class QNetwork(nn.Module):
    """To the last layer's (units, N): from the columns with an encoder, or else from the features or their `parts`."""

    def __init__(self, task: Task, blueprint: Blueprint) -> None:
        super().__init__()
        network = blueprint.network
        self._spec, self._grid, self._split = task.spec, task.grid, network.split_streams
        self._activation = getattr(functional, network.activation)
        self.encoder = blueprint.make_encoder and _own_copy(blueprint.make_encoder())
        pairs = pairwise((1, *network.convolutions))
        self.convolutions = nn.ModuleList(nn.Conv2d(*pair, kernel_size=2, stride=2) for pair in pairs)
        self._cnns, self._places = pick_cnns(task, network.cnn), [picture.place for picture in task.pictures]
        self._sizes = [len(encoding[0]) for encoding in task.features.encodings]
        self.pictures = nn.ModuleList(PictureEncoder(cnn, network.activation) for cnn in self._cnns)
        inputs = convolved_count(task, network) if self.encoder is None else self._encoded_count()
        layers = {
            name: NoisyLinear(inputs, units, network.noise) if network.noise else Linear(inputs, units)
            for name, (units, inputs) in linear_layers(network, inputs, task.actions).items()
        }
        hidden = [layers.pop(f"hidden.{depth}") for depth in range(len(network.layers))]
        self.hidden = nn.ModuleList(hidden)
        self.norms = nn.ModuleList(nn.LayerNorm(layer.out_features) for layer in hidden if network.layer_norm)
        self.output, self.value, self.advantage = (layers.get(name) for name in ("output", "value", "advantage"))

    def _encoded_count(self) -> int:
        """This first pass also gives lazy layers their shapes."""
        assert self.encoder is not None
        counts = set()
        for rows in (2, 3, 1):
            with torch.no_grad():
                found = self.encoder.eval()(self._spec.nest([torch.ones(rows, *c.shape) for c in self._spec.columns]))
            if not (isinstance(found, Tensor) and found.ndim == 2 and len(found) == rows and found.shape[1]):
                shown = f"shape {tuple(found.shape)}" if isinstance(found, Tensor) else f"a {type(found).__name__}"
                hint = ". squeeze() with no argument also drops a batch axis of 1." * (rows == 1)
                raise InputError(f"the encoder must give (N, features), and for N = {rows} it gave {shown}{hint}")
            if found.dtype != torch.float32:
                raise InputError(f"the encoder must give float32, and gave {found.dtype}")
            counts.add(found.shape[1])
        if len(counts) > 1:
            raise InputError("the encoder must give (N, features), and its number of features changes with N")
        return counts.pop()

    def forward(self, *inputs: Tensor) -> Tensor:
        x = inputs[0] if self.encoder is None else self.encoder(self._spec.nest(inputs))
        if self.convolutions:
            x = self._convolve(x)
        if self.pictures:
            vector, *folded = inputs if len(inputs) > 1 else self.parts(x)
            seen = [encoder(picture) for encoder, picture in zip(self.pictures, folded, strict=True)]
            x = torch.cat([vector, *seen], dim=1) if vector.shape[1] or len(seen) > 1 else seen[0]
        return self.from_sums(self.hidden[0](x) if self.hidden else x)

    def from_sums(self, x: Tensor) -> Tensor:
        """What follows the first hidden layer's product."""
        for depth, layer in enumerate(self.hidden):
            x = layer(x) if depth else x
            x = self._activation(self.norms[depth](x.float()) if self.norms else x)
        x = x.float()  # Q-values that differ by less than a hundredth decide games
        if self.output is not None:
            return self.output.by_unit(x)
        assert self.value is not None and self.advantage is not None
        for_value, for_advantage = x.chunk(2, dim=1)
        return torch.cat([self.value.by_unit(for_value), self.advantage.by_unit(for_advantage)])

    def parts(self, features: Tensor) -> list[Tensor]:
        """The features of all that is no picture, and then each picture, folded."""
        parts = dict(enumerate(features.split(self._sizes, dim=1)))
        folded = [fold(parts.pop(place), cnn) for place, cnn in zip(self._places, self._cnns, strict=True)]
        return [torch.cat(list(parts.values()), dim=1) if parts else features[:, :0], *folded]

    def _convolve(self, features: Tensor) -> Tensor:
        """Odd sides are padded with zeros, so that no row or column is dropped."""
        assert self._grid is not None
        x = features.reshape(-1, 1, *self._grid)
        for convolution in self.convolutions:
            x = self._activation(convolution(functional.pad(x, (0, x.shape[3] % 2, 0, x.shape[2] % 2))))
        return x.flatten(1)


def _own_copy(encoder: object) -> nn.Module:
    """A function may give the same module each time, and training must not change the user's."""
    if not isinstance(encoder, nn.Module):
        raise InputError(f"the encoder must give a torch.nn.Module, and gave {type(encoder).__name__}")
    # torch cannot copy a tensor that a module has computed and kept, as the older weight_norm does.
    kept = [value for part in encoder.modules() for value in vars(part).values() if isinstance(value, Tensor)]
    own = copy.deepcopy(encoder, {id(tensor): tensor.detach().clone() for tensor in kept}).to("cpu", torch.float32)
    for part in own.modules():
        if isinstance(part, nn.TransformerEncoder):
            part.use_nested_tensor = False  # or evaluation mode alone would put zeros in the padded places
    return own


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def as_inputs(columns: Sequence[Tensor]) -> list[Tensor]:
    """Copies, since an encoder may work in place."""
    return [column.to(torch.float32, copy=True) for column in columns]
