"""Running statistics that keep the network's inputs and outputs near one, whatever units the game has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flappy_core.pictures import Layout, Picture
from flappy_core.policy.features import Features, Scaling
from flappy_core.spec import ObservationSpec
from learner.settings import NetworkSettings

_OBSERVATION_MEMORY, _RETURN_MEMORY = 4000, 200  # updates
_WIDEST = 8  # spreads from the least value seen to the greatest, so that a rare one is not blown up
_OUTPUT_SPREAD = 2
_FLOOR = 0.3  # of the size of those returns: the least spread, where all Q-values are alike


def _blend(moments: np.ndarray, values: np.ndarray, rate: float) -> None:
    """`moments` starts with a mean and a variance."""
    change = values.mean(0) - moments[0]
    moments[0] += rate * change
    moments[1] = (1 - rate) * (moments[1] + rate * change**2) + rate * values.var(0)


def _by_channel(pool: Callable[..., np.ndarray], values: np.ndarray, layout: Layout) -> np.ndarray:
    """A picture loses its mean image, but keeps one scale for each channel, so that a thing looks alike anywhere."""
    return np.broadcast_to(pool(values.reshape(layout), axis=(1, 2), keepdims=True), layout).ravel()


class ObservationScaler:
    def __init__(self, spec: ObservationSpec, features: Features, pictures: Sequence[Picture] = ()) -> None:
        self._spec, self.features = spec, features
        self._layouts = {picture.place: picture.layout(spec) for picture in pictures}
        self._columns = [place for place, encoding in enumerate(features.encodings) if isinstance(encoding, Scaling)]
        self._statistics: list[np.ndarray] = []  # for each of those: mean, variance, least and greatest
        self._updates = 0

    def observe(self, observations: np.ndarray, updates: int) -> None:
        """A sample of those in the next `updates` batches."""
        views = self._spec.split(observations)
        columns = [views[place].reshape(len(observations), -1).astype(np.float64) for place in self._columns]
        self._statistics = self._statistics or [np.stack([x[0], 0 * x[0], x[0], x[0]]) for x in columns]
        self._updates += updates
        for statistics, values in zip(self._statistics, columns, strict=True):
            _blend(statistics, values, min(updates / min(self._updates, _OBSERVATION_MEMORY), 1))
            statistics[2:] = np.minimum(statistics[2], values.min(0)), np.maximum(statistics[3], values.max(0))
        self._refresh()

    def _refresh(self) -> None:
        """A value that has never changed gives 0, since nothing says how large its first change will be."""
        encodings = list(self.features.encodings)
        for place, (mean, variance, low, high) in zip(self._columns, self._statistics, strict=False):
            span = high - low
            if layout := self._layouts.get(place):
                variance, span = _by_channel(np.mean, variance, layout), _by_channel(np.max, span, layout)
            spread, dtype = np.maximum(np.sqrt(variance), span / _WIDEST), encodings[place][0].dtype
            scale = (span > 0) / np.maximum(spread, np.finfo(dtype).tiny)
            encodings[place] = Scaling((-mean).astype(dtype), scale.astype(dtype))
        self.features = replace(self.features, encodings=tuple(encodings))

    def get_state(self) -> dict[str, Any]:
        return {"statistics": self._statistics, "updates": self._updates}

    def set_state(self, state: dict[str, Any]) -> None:
        self._statistics, self._updates = [array.copy() for array in state["statistics"]], state["updates"]
        self._refresh()


class ReturnScaler:
    """A Q-value is `scale` times the network's output, plus `shift` (van Hasselt et al., 2016)."""

    def __init__(self) -> None:
        self.scale, self.shift = 1.0, 0.0
        self._moments = np.zeros(
            (2, 2)
        )  # the mean and the variance, of Q-values and of n-step returns less what the shift explains
        self._updates = 0

    @property
    def started(self) -> bool:
        """Whether it has seen a reward, without which there are no units."""
        return bool(self._moments[:, 1].any())

    def observe(
        self, values: np.ndarray, returns: np.ndarray, discounts: np.ndarray, updates: int
    ) -> tuple[float, float]:
        """`values` are the network's outputs. Gives the factor and the term that keep those meaning the same."""
        scale, shift = self.scale, self.shift
        self._updates += updates
        both = scale * values.astype(np.float64) + shift, scale * self.normalised(returns.astype(np.float64), discounts)
        for moments, seen in zip(self._moments.T, both, strict=True):
            _blend(moments, seen, min(updates / min(self._updates, _RETURN_MEMORY), 1))
        (mean, typical), (variance, noise) = self._moments.tolist()
        self.scale = max(variance**0.5, _FLOOR * (typical**2 + noise) ** 0.5, 1e-30) / _OUTPUT_SPREAD
        self.shift = mean
        return scale / self.scale, (shift - self.shift) / self.scale

    def normalised(self, returns: Any, discounts: Any) -> Any:
        """The n-step returns with which the Bellman equation holds for the network's outputs."""
        return (returns - (1 - discounts) * self.shift) / self.scale

    def get_state(self) -> dict[str, Any]:
        return {"scale": self.scale, "shift": self.shift, "moments": self._moments, "updates": self._updates}

    def set_state(self, state: dict[str, Any]) -> None:
        self.scale, self.shift, self._updates = state["scale"], state["shift"], state["updates"]
        self._moments = state["moments"].copy()


def output_weights(network: NetworkSettings) -> list[str]:
    layers = ("value", "advantage") if network.split_streams else ("output",)
    suffixes = ("", "_scale") if network.noise else ("",)
    return [f"{layer}.{part}{suffix}" for layer in layers for part in ("weight", "bias") for suffix in suffixes]


def rescale_outputs(weights: Mapping[str, Any], network: NetworkSettings, factor: float, term: float) -> None:
    """In place, on arrays or tensors, so that each Q-value becomes `factor * Q + term`."""
    for name in output_weights(network):
        array = weights[name]
        array *= factor
    bias = weights["value.bias" if network.split_streams else "output.bias"]
    bias[: None if network.dueling == "none" else 1] += term
