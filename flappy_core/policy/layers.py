"""A plain stack of dense layers: the kind of network that runs compiled, and that can be proved."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

ACTIVATIONS = {"relu": (0.0, np.inf), "relu6": (0.0, 6.0), "hardtanh": (-1.0, 1.0)}
"""Each is a clip to these bounds."""


@dataclass(frozen=True, eq=False)
class Layer:
    """`clip(matrix @ [x, 1], low, high)`. The bias is the matrix's last column; bounds have one entry a unit."""

    matrix: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, matrix: Any, low: Any = -np.inf, high: Any = np.inf) -> Self:
        matrix = np.array(matrix, np.float32)
        low, high = (np.broadcast_to(np.asarray(bound, np.float32), len(matrix)).copy() for bound in (low, high))
        return cls(matrix, low, high)

    @classmethod
    def of_rows(cls, rows: Sequence[tuple[np.ndarray, float, float]]) -> Self:
        """From (row, low, high) for each unit."""
        return cls.of(*zip(*rows, strict=True))

    @classmethod
    def identity(cls, size: int) -> Self:
        return cls.of(np.eye(size, size + 1))

    @property
    def inputs(self) -> int:
        return self.matrix.shape[1] - 1

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.matrix, self.low, self.high

    def is_well_formed(self, inputs: int) -> bool:
        units = len(self.matrix)
        shapes = self.matrix.shape == (units, inputs + 1) and self.low.shape == self.high.shape == (units,)
        types = self.matrix.dtype == self.low.dtype == self.high.dtype == np.float32
        bounds = ((self.low <= self.high) & (self.low < np.inf) & (self.high > -np.inf)).all()
        return bool(units and shapes and types and bounds and np.isfinite(self.matrix).all())


def compile_layers(layers: Sequence[Layer]) -> Callable[[np.ndarray], np.ndarray]:
    """A function from (N, inputs) float32 to the last layer's (units, N)."""
    from flappy_core.policy.inference import flatten, forward  # numba loads only when a policy is first run

    return partial(forward, *flatten([layer.arrays for layer in layers]))


def factorised_noise(outputs: Any, inputs: Any) -> Any:
    """A noise for each weight from a standard normal draw for each unit and each input (Fortunato et al.).

    For numpy and torch alike. The bias takes the units' part alone.
    """
    outputs, inputs = (draws / (abs(draws) + 1e-30) ** 0.5 for draws in (outputs, inputs))
    return outputs[:, None] * inputs, outputs


def draw_noise(scales: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """What to add to a matrix whose last column is the bias, given the scale of each entry's noise."""
    draws = (rng.standard_normal(size, np.float32) for size in (len(scales), scales.shape[1] - 1))
    return scales * np.column_stack(factorised_noise(*draws))


@dataclass(frozen=True, eq=False)
class LayerStack:
    layers: tuple[Layer, ...]
    noise: tuple[np.ndarray, ...] = ()
    """A noisy network's scales for each matrix. Only actors get them."""

    @property
    def units(self) -> int:
        return len(self.layers[-1].matrix)

    def with_noise(self, rng: np.random.Generator) -> Self:
        pairs = zip(self.layers, self.noise, strict=True)
        drawn = (replace(layer, matrix=layer.matrix + draw_noise(scales, rng)) for layer, scales in pairs)
        return replace(self, layers=tuple(drawn), noise=())

    def to_fields(self) -> dict[str, Any]:
        return {"layers": [layer.arrays for layer in self.layers], "noise": self.noise}

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        return cls(tuple(Layer(*arrays) for arrays in fields["layers"]), tuple(fields["noise"]))
