"""Who does the network's matrix products: torch, or for small layers on one CPU core the compiled tiles."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from learner.settings import LearnerSettings

_MOST_TILED = 100_000  # a larger matrix leaves the cache, and torch's blocked products win


class Products(NamedTuple):
    """The three functions are those of `tiles`. `view` gives a tensor's memory in the form that they take."""

    activate: Callable[..., Any]
    pass_back: Callable[..., Any]
    correlate: Callable[..., Any]
    view: Callable[[Tensor], Any]
    needs_rows: bool
    """Whether each row of inputs has to be contiguous."""

    def bind(self, function: Callable[..., Any], *arguments: Tensor | float) -> Callable[[], Any]:
        return partial(function, *(self.view(value) if isinstance(value, Tensor) else value for value in arguments))


def _activate(matrix: Tensor, inputs: Tensor, out: Tensor, low: float, high: float) -> None:
    torch.mm(matrix, inputs, out=out).clamp_(low, high)


def _pass_back(matrix: Tensor, gradient: Tensor, units: Tensor, out: Tensor, low: float, high: float) -> None:
    torch.ops.aten.hardtanh_backward.grad_input(matrix.mm(gradient), units, low, high, grad_input=out)


def _correlate(gradient: Tensor, inputs: Tensor, out: Tensor) -> None:
    torch.mm(gradient, inputs.T, out=out)


def products_for(device: torch.device, settings: LearnerSettings, largest: int) -> Products:
    """`largest` is the most entries that a matrix has."""
    if device.type == "cpu" and settings.fits_tiles and largest <= _MOST_TILED:
        from learner.compiled import tiles

        return Products(tiles.activate, tiles.pass_back, tiles.correlate, Tensor.numpy, needs_rows=True)
    return Products(_activate, _pass_back, _correlate, lambda tensor: tensor, needs_rows=False)
