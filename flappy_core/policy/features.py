"""The fixed part of a policy, which turns an observation's columns into one vector for the network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from flappy_core.policy.layers import Layer, compile_layers
from flappy_core.spec import ObservationSpec

LARGEST_SCALED = 30.0


# Both encodings take a column as (..., values). With its fields as tensors, `Scaling` also works in torch.
class Scaling(NamedTuple):
    shift: Any
    """In float64 for a column that float32 would round."""
    scale: Any

    def __call__(self, values: Any) -> Any:
        scaled = values + self.shift
        scaled *= self.scale
        return scaled.clip(-LARGEST_SCALED, LARGEST_SCALED)

    def fits(self, size: int) -> bool:
        finite = np.isfinite(self.shift).all() and np.isfinite(self.scale).all()
        return self.shift.shape == self.scale.shape == (size,) and self.shift.dtype.kind == "f" and bool(finite)

    def stacked(self, frames: int, size: int) -> "Scaling":
        return Scaling(np.tile(self.shift, frames), np.tile(self.scale, frames))


class OneHot(NamedTuple):
    """Feature i says whether the column's value number `parts[i]` is `categories[i]`."""

    categories: Any
    parts: Any

    def __call__(self, values: Any) -> Any:
        return (values if values.shape[-1] == 1 else values[..., self.parts]) == self.categories

    @property
    def offsets(self) -> np.ndarray:
        """What to add to each of the column's values for the place of its feature."""
        firsts = np.unique(self.parts, return_index=True)[1]
        return firsts - self.categories[firsts]

    def fits(self, size: int) -> bool:
        shapes = self.parts.ndim == 1 and self.parts.shape == self.categories.shape
        types = self.parts.dtype == self.categories.dtype == np.int64
        return shapes and types and bool(((self.parts >= 0) & (self.parts < size)).all())

    def stacked(self, frames: int, size: int) -> "OneHot":
        return OneHot(np.tile(self.categories, frames), (size * np.arange(frames)[:, None] + self.parts).ravel())


Encoding = Scaling | OneHot
_ENCODINGS: dict[str, Callable[..., Encoding]] = {"Scaling": Scaling, "OneHot": OneHot}


@dataclass(frozen=True, eq=False)
class Features:
    encodings: tuple[Encoding, ...] = ()
    """One for each column, or none to take a lone column's values as they are."""
    layers: tuple[Layer, ...] = ()
    """Features that mix values, applied after the encodings."""

    def encoded_count(self, spec: ObservationSpec) -> int:
        return sum(len(encoding[0]) for encoding in self.encodings) if self.encodings else spec.size

    def count(self, spec: ObservationSpec) -> int:
        return len(self.layers[-1].matrix) if self.layers else self.encoded_count(spec)

    def fits(self, spec: ObservationSpec) -> bool:
        if len(spec.columns) != (len(self.encodings) or 1):
            return False
        return all(encoding.fits(column.size) for encoding, column in zip(self.encodings, spec.columns, strict=False))

    def covers(self, other: "Features", spec: ObservationSpec) -> bool:
        """Whether these have a feature for each discrete value that `other` has one for."""
        if not self.encodings:  # as in format 1, which had them as layers
            discrete = any(isinstance(encoding, OneHot) for encoding in other.encodings)
            return not discrete or self.count(spec) >= other.count(spec)
        pairs = zip(self.encodings, other.encodings, strict=False)
        both = [pair for pair in pairs if all(isinstance(encoding, OneHot) for encoding in pair)]
        return all(set(zip(*ours, strict=True)) >= set(zip(*theirs, strict=True)) for ours, theirs in both)

    def unknown_value(self, spec: ObservationSpec, observations: np.ndarray) -> str | None:
        """Names a discrete value that has no feature, if there is one."""
        for encoding, column, view in zip(self.encodings, spec.columns, spec.split(observations), strict=False):
            if isinstance(encoding, OneHot):
                values = view.reshape(len(view), column.size)
                if (unknown := encoding(values).sum(1) < column.size).any():
                    return f"{column.name} is {view[unknown][0].tolist()}, which is outside the policy's space"
        return None

    def encode(self, spec: ObservationSpec, observations: np.ndarray) -> np.ndarray:
        """(N, values) float32, before the layers."""
        count = len(observations)
        if not (self.encodings or spec.nested):
            return np.ascontiguousarray(observations, np.float32).reshape(count, spec.size)
        parts = [view.reshape(count, c.size) for view, c in zip(spec.split(observations), spec.columns, strict=True)]
        parts = [encoding(part) for encoding, part in zip(self.encodings, parts, strict=False)] or parts
        return np.ascontiguousarray(parts[0] if len(parts) == 1 else np.hstack(parts, dtype=np.float32), np.float32)

    def __call__(self, spec: ObservationSpec, observations: np.ndarray) -> np.ndarray:
        """(N, features) float32."""
        encoded = self.encode(spec, observations)
        return np.ascontiguousarray(self._mix(encoded).T) if self.layers else encoded

    @cached_property
    def _mix(self) -> Callable[[np.ndarray], np.ndarray]:
        return compile_layers(self.layers)

    def stacked(self, spec: ObservationSpec, frames: int) -> Self:
        """The same features of each frame. `spec` is one frame's."""
        pairs = zip(self.encodings, spec.columns, strict=False)
        encodings = tuple(encoding.stacked(frames, column.size) for encoding, column in pairs)
        return replace(self, encodings=encodings, layers=_side_by_side(self.layers, frames))

    def to_fields(self) -> dict[str, Any]:
        encodings = [{"kind": type(encoding).__name__} | encoding._asdict() for encoding in self.encodings]
        return {"encodings": encodings, "layers": [layer.arrays for layer in self.layers]}

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        encodings = [_ENCODINGS[each.pop("kind")](**each) for each in map(dict, fields["encodings"])]
        return cls(tuple(encodings), tuple(Layer(*arrays) for arrays in fields["layers"]))


def _side_by_side(layers: Sequence[Layer], copies: int) -> tuple[Layer, ...]:
    def repeated(layer: Layer) -> Layer:
        matrix = np.column_stack([np.kron(np.eye(copies), layer.matrix[:, :-1]), np.tile(layer.matrix[:, -1], copies)])
        return Layer.of(matrix, np.tile(layer.low, copies), np.tile(layer.high, copies))

    return tuple(map(repeated, layers))
