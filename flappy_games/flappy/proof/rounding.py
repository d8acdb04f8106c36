"""Which actions a policy can take in a state, on any runtime that computes in float32.

A float32 sum of n non-zero products, in any order and with or without fused multiply-adds, is within n * u / (1 - n *
u) times the sum of their magnitudes, with u = 2 ** -24. Carrying that through the layers bounds the error of the
choice. Bounds for a grid of boxes of observations settle most states; the rest get a bound of their own.
"""

import numpy as np

from flappy_core.kernels import kernel
from flappy_core.policy.policy import Policy, softmax

GLIDE, FLAP = 1, 2  # bits of a move; a near-tie has both

_U = 2.0**-24
_TINY = 2.0**-100  # covers underflow, with or without denormals
_LEAST_NORMAL = 2.0**-126
_HUGE = 1e30  # a sum whose error is below this has magnitudes that add up to under 1e37, so no order of it overflows

# The grid's cells along y, velocity, distance and the next gap. Both edges of that gap share an axis; the pipe after it
# is not divided.
_CELLS = np.array([24, 4, 16, 8, 1])
_AXES = np.array([0, 1, 2, 3, 3, 4, 4, 4])


class Moves:
    def __init__(self, policy: Policy, low: np.ndarray, high: np.ndarray) -> None:
        """For observations between `low` and `high`."""
        self._policy = policy
        matrices = [layer.matrix.astype(np.float64) for layer in policy.layers]
        # A runtime that flushes denormals loses all of such a weight.
        sizes = [np.abs(matrix) / np.where(np.abs(matrix) < _LEAST_NORMAL, _U, 1) for matrix in matrices]
        bounds = [np.array([layer.low, layer.high], np.float64) for layer in policy.layers]
        self._direct = policy.support is None and bool(np.isinf(bounds[-1]).all())
        if self._direct:  # the last hidden layer's error reaches both actions, so only their difference carries it
            matrices[-1] = np.vstack([matrices[-1][:-2], matrices[-1][-1] - matrices[-1][-2]])
            sizes[-1] = np.vstack([sizes[-1][:-2], sizes[-1][-1] + sizes[-1][-2]])
            bounds[-1] = bounds[-1][:, :-1]
        self._network = (
            np.array(
                [(len(m), m.shape[1], np.count_nonzero(s, axis=1).max()) for m, s in zip(matrices, sizes, strict=True)]
            ),
            np.concatenate([matrix.T.ravel() for matrix in matrices]),
            np.concatenate([size.T.ravel() for size in sizes]),
            np.concatenate(bounds, axis=1),
        )
        self._low, self._cell = low, np.maximum(high - low, 1) / _CELLS[_AXES]
        middles = low + (np.indices(_CELLS.tolist()).reshape(len(_CELLS), -1).T[:, _AXES] + 0.5) * self._cell
        outputs, spread, error = _analyse(*self._network, np.ascontiguousarray(middles), 0.501 * self._cell)
        # Twice the error, since this runtime's answer may be as far off as another's.
        magnitudes = np.abs(outputs) + spread
        self._margins = 2 * self._lead_error(magnitudes, error)
        self.overflows = not all(bound.max() < _HUGE for bound in (self._margins, error, magnitudes))

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        preferences = self._policy.preferences(observations)
        moves, close = _screen(preferences, observations, self._low, 1 / self._cell, self._margins)
        if len(close):
            moves[close[self._near_tie(observations[close].astype(np.float64))]] = GLIDE | FLAP
        return moves

    def _near_tie(self, observations: np.ndarray) -> np.ndarray:
        policy = self._policy
        outputs, _, error = _analyse(*self._network, observations, np.zeros(observations.shape[1]))
        values = outputs if policy.support is None else policy.support @ softmax(policy.logits(outputs))
        return np.abs(values[-1] if self._direct else values[-1] - values[-2]) <= self._lead_error(
            np.abs(outputs), error
        )

    def _lead_error(self, magnitudes: np.ndarray, error: np.ndarray) -> np.ndarray:
        """A bound on the error of flap's lead, from the magnitudes and errors of the last layer's units."""
        support = self._policy.support
        if support is None:
            return error[-1] if self._direct else error[-2:].sum(0)
        # A dueling logit joins three outputs, and each expectation moves by at most half the support's span for each
        # unit of error in the logits. The last term allows a few roundings for each exponential, and the sums.
        logits = 3 * (error.max(0) + _gamma(8) * magnitudes.max(0))
        return np.ptp(support) * logits + 2 * np.abs(support).max() * _gamma(4 * len(support) + 16)


@kernel
def _screen(
    preferences: np.ndarray, observations: np.ndarray, low: np.ndarray, scale: np.ndarray, margins: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The move that the policy makes here, and the states where its lead is within their cell's margin."""
    moves, close = np.empty(len(observations), np.uint8), np.empty(len(observations), np.int64)
    count = 0
    for state in range(len(observations)):
        cell = 0
        for axis in range(4):
            cell = cell * _CELLS[axis] + min(
                int((observations[state, axis] - low[axis]) * scale[axis]), _CELLS[axis] - 1
            )
        lead = np.float64(preferences[1, state]) - preferences[0, state]
        moves[state], close[count] = FLAP if lead > 0 else GLIDE, state
        count += abs(lead) <= margins[cell]
    return moves, close[:count]


@kernel
def _gamma(terms: int) -> float:
    terms += 1  # one spare term covers the float64 arithmetic of the bound itself
    return terms * _U / (1 - terms * _U)


@kernel(fastmath={"contract"})
def _analyse(
    shapes: np.ndarray,
    weights: np.ndarray,
    sizes: np.ndarray,
    bounds: np.ndarray,
    middles: np.ndarray,
    radius: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each box of observations, the last layer's exact units as a middle and a radius, and their float32 error.

    The error is infinite if any sum on the way could overflow, even one that is then clipped: inf - inf is NaN.
    """
    width = shapes[:, :2].max() + 1
    results = np.empty((3, shapes[-1, 0], len(middles)))
    x, spread, error = np.empty(width), np.empty(width), np.empty(width)
    sums, sum_spread, sum_error = np.empty(width), np.empty(width), np.empty(width)
    live = np.empty(width, np.int64)
    for box in range(len(middles)):
        for value in range(len(radius)):
            x[value], spread[value], error[value] = middles[box, value], radius[value], 0.0
        first = bound = overflows = 0
        for layer in range(len(shapes)):
            units, inputs, most_terms = shapes[layer, 0], shapes[layer, 1], shapes[layer, 2]
            x[inputs - 1], spread[inputs - 1], error[inputs - 1] = 1.0, 0.0, 0.0
            count = 0
            for source in range(inputs):  # about half the units are exactly zero, and add neither value nor error
                live[count] = source
                count += (x[source] != 0) | (spread[source] != 0) | (error[source] != 0)
            gamma = _gamma(min(count, most_terms))
            sums[:units], sum_spread[:units], sum_error[:units] = 0.0, 0.0, _TINY
            for source in live[:count]:
                middle, reach, carried = x[source], spread[source], error[source]
                magnitude = abs(middle) + reach + carried
                own, column = gamma * magnitude if magnitude < _HUGE else np.inf, np.uint64(first + source * units)
                for unit in range(np.uint64(units)):
                    weight = weights[column + unit]
                    sums[unit] += weight * middle
                    sum_error[unit] += abs(weight) * carried + sizes[column + unit] * own
                if reach:
                    for unit in range(np.uint64(units)):
                        sum_spread[unit] += abs(weights[column + unit]) * reach
            for unit in range(np.uint64(units)):
                low, high = bounds[0, np.uint64(bound) + unit], bounds[1, np.uint64(bound) + unit]
                least, most = sums[unit] - sum_spread[unit], sums[unit] + sum_spread[unit]
                overflows += not sum_error[unit] < _HUGE
                # A unit that is well past a bound gives that bound exactly.
                error[unit] = sum_error[unit] * ((most + sum_error[unit] > low) & (least - sum_error[unit] < high))
                least, most = min(max(least, low), high), min(max(most, low), high)
                x[unit], spread[unit] = (least + most) / 2, (most - least) / 2
            first, bound = first + units * inputs, bound + units
        for unit in range(shapes[-1, 0]):
            results[0, unit, box], results[1, unit, box] = x[unit], spread[unit]
            results[2, unit, box] = np.inf if overflows else error[unit]
    return results[0], results[1], results[2]
